#include "agent/cuda/formula/bytecode.h"

#include <math.h>
#include <string.h>

/* Until slots are assigned, a value is the number of its code, or this plus a constant's. */
enum {
    CONSTANT_VALUE = MAX_CODES,
    NO_VALUE = -1,
};
_Static_assert(CONSTANT_VALUE + MAX_INSTRUCTIONS <= UINT8_MAX, "a value fits in an argument");

struct compiler {
    const struct formula *formula;
    struct bytecode *bytecode;
    int values[MAX_INSTRUCTIONS];
    int last_use[MAX_CODES];
};

static uint64_t number_bits(enum dtype dtype, struct scalar number)
{
    uint64_t bits = (uint64_t)number.integer;
    uint32_t half_of_them;
    if (dtype == DTYPE_F64)
        memcpy(&bits, &number.real, sizeof bits);
    if (dtype != DTYPE_F32)
        return bits;
    memcpy(&half_of_them, &(float){(float)number.real}, sizeof half_of_them);
    return half_of_them;
}

static int append(struct compiler *compiler, int operation, enum dtype dtype, int index,
                  const int *arguments, int count)
{
    struct bytecode *bytecode = compiler->bytecode;
    struct code *code = &bytecode->codes[bytecode->code_count];
    *code = (struct code){.operation = (uint8_t)operation,
                          .dtype = (uint8_t)dtype,
                          .index = (uint8_t)index,
                          .argument_count = (uint8_t)count};
    for (int i = 0; i < count; i++) {
        code->arguments[i] = (uint8_t)arguments[i];
        if (arguments[i] < CONSTANT_VALUE)
            compiler->last_use[arguments[i]] = bytecode->code_count;
    }
    bytecode->narrow = bytecode->narrow && dtype_size(dtype) <= 4;
    return bytecode->code_count++;
}

static int append_conversion(struct compiler *compiler, int value, enum dtype from, enum dtype to)
{
    return from == to ? value : append(compiler, OPERATION_CONVERT, to, (int)from, &value, 1);
}

static int value_of(struct compiler *compiler, int number);

static int compile_instruction(struct compiler *compiler, int number)
{
    const struct formula *formula = compiler->formula;
    const struct instruction *instruction = &formula->instructions[number];
    enum operation operation = instruction->operation;
    enum dtype dtype = instruction->dtype;
    int arguments[3] = {CONSTANT_VALUE + number};
    int count = operation_arguments(operation);
    for (int i = 0; i < count; i++)
        arguments[i] = value_of(compiler, instruction->arguments[i]);
    compiler->bytecode->narrow = compiler->bytecode->narrow && dtype == DTYPE_F32;
    if (operation == OPERATION_CONSTANT)
        return arguments[0];
    if (operation == OPERATION_POSITION)
        return append(compiler, operation, dtype, FIRST_POSITION + instruction->index, arguments,
                      1);
    if (operation == OPERATION_LOAD) {
        enum dtype stored = formula->sources[instruction->index].view.dtype;
        int bits = append(compiler, operation, stored, instruction->index, arguments, 0);
        return append_conversion(compiler, bits, stored, dtype);
    }
    if (operation == OPERATION_CONVERT) {
        enum dtype from = formula->instructions[instruction->arguments[0]].dtype;
        enum dtype stored = (enum dtype)instruction->index;
        int bits = append_conversion(compiler, arguments[0], from, stored);
        return append_conversion(compiler, bits, stored, dtype);
    }
    return append(compiler, (int)operation, dtype, 0, arguments, count);
}

/* Each value is computed as late as it can be, which keeps few of them alive. */
static int value_of(struct compiler *compiler, int number)
{
    if (compiler->values[number] == NO_VALUE)
        compiler->values[number] = compile_instruction(compiler, number);
    return compiler->values[number];
}

static void compile_total(struct compiler *compiler, int number)
{
    static const struct scalar identities[REDUCTION_COUNT] = {
        [REDUCTION_MAX] = {-INFINITY, INT64_MIN},
        [REDUCTION_MIN] = {INFINITY, INT64_MAX},
    };
    struct bytecode *bytecode = compiler->bytecode;
    const struct formula_target *target = &compiler->formula->targets[number];
    enum dtype dtype = compiler->formula->instructions[target->instruction].dtype;
    append(compiler, CODE_ACCUMULATE, dtype, bytecode->total_count,
           &compiler->values[target->instruction], 1);
    bytecode->totals[bytecode->total_count++] = (struct total){
        .identity = number_bits(dtype, identities[target->reduction]),
        .reduction = target->reduction,
        .dtype = dtype,
        .stored = target->operand.view.dtype,
        .access = FIRST_TARGET + number,
    };
}

static void compile_store(struct compiler *compiler, int number)
{
    const struct formula_target *target = &compiler->formula->targets[number];
    enum dtype stored = target->operand.view.dtype;
    int bits =
        append_conversion(compiler, compiler->values[target->instruction],
                          compiler->formula->instructions[target->instruction].dtype, stored);
    append(compiler, CODE_STORE, stored, FIRST_TARGET + number, &bits, 1);
}

static void assign_slots(struct bytecode *bytecode, const int *last_use)
{
    int busy_until[MAX_SLOTS] = {0};
    bytecode->slot_count = bytecode->total_count;
    for (int at = 0; at < bytecode->code_count; at++) {
        struct code *code = &bytecode->codes[at];
        for (int i = 0; i < code->argument_count; i++) {
            int value = code->arguments[i];
            if (value >= CONSTANT_VALUE)
                code->arguments[i] = (uint8_t)(FIRST_CONSTANT + value - CONSTANT_VALUE);
            else
                code->arguments[i] = value == at - 1 ? LATEST : bytecode->codes[value].slot;
        }
        code->slot = LATEST;
        if (last_use[at] <= at + 1)
            continue;
        int slot = bytecode->total_count;
        while (busy_until[slot] > at)
            slot++;
        busy_until[slot] = last_use[at];
        code->slot = (uint8_t)slot;
        bytecode->slot_count = (int)max64(bytecode->slot_count, slot + 1);
    }
}

void bytecode_compile(struct bytecode *bytecode, const struct formula *formula)
{
    *bytecode = (struct bytecode){.narrow = true};
    struct compiler compiler = {.formula = formula, .bytecode = bytecode};
    for (int i = 0; i < formula->instruction_count; i++)
        compiler.values[i] = NO_VALUE;
    for (int i = 0; i < formula->target_count; i++) {
        value_of(&compiler, formula->targets[i].instruction);
        if (formula->targets[i].reduction != REDUCTION_NONE)
            compile_total(&compiler, i);
    }
    /* Stores come last, since a target may be a source. */
    for (int i = 0; i < formula->target_count; i++)
        if (formula->targets[i].reduction == REDUCTION_NONE)
            compile_store(&compiler, i);
    assign_slots(bytecode, compiler.last_use);
}

void bytecode_set_constants(struct bytecode *bytecode, const struct formula *formula)
{
    for (int i = 0; i < formula->instruction_count; i++)
        bytecode->constants[i] =
            number_bits(formula->instructions[i].dtype, formula->instructions[i].constant);
}
