#include "daemon/planner/graph/factors.h"

#include <ctype.h>
#include <string.h>

struct reader {
    const struct shape *result;
    int leading;                  /* how many of the result's dims its `*` stands for */
    int factor_of['z' - 'a' + 1]; /* by letter: 1 + its factor, or 0 */
    struct shape *reduced;
};

static int factor_of_dim(struct reader *reader, char letter, int64_t extent)
{
    if (!islower(letter))
        return NO_FACTOR;
    int *known = &reader->factor_of[letter - 'a'];
    if (*known == 0) {
        reader->reduced->extent[reader->reduced->dims++] = extent;
        *known = FIRST_REDUCED + reader->reduced->dims;
    }
    return *known - 1;
}

static struct factored read_operand(struct reader *reader, const char *word, int length,
                                    const struct shape *shape)
{
    struct factored operand = {0};
    int letters = length - (*word == '*');
    for (int d = 0; d < shape->dims; d++) {
        int back = shape->dims - d;
        int factor = reader->leading - (back - letters);
        if (back <= letters) {
            factor = factor_of_dim(reader, word[length - back], shape->extent[d]);
            operand.whole |= (unsigned)(isupper(word[length - back]) != 0) << d;
        }
        bool is_broadcast = factor >= 0 && factor < FIRST_REDUCED &&
                            reader->result->extent[factor] != shape->extent[d];
        operand.factor[d] = factor < 0 || is_broadcast ? NO_FACTOR : factor;
    }
    return operand;
}

void factors_read(const char *text, const struct shape *const *operands, const struct shape *result,
                  struct factors *factors)
{
    *factors = (struct factors){0};
    const char *last = strchr(text, '>') + 1;
    const char *letters = last + (*last == '*');
    struct reader reader = {result, result->dims - (int)strlen(letters), {0}, &factors->reduced};
    for (int d = reader.leading; d < result->dims; d++)
        if (d >= 0 && islower(letters[d - reader.leading]))
            reader.factor_of[letters[d - reader.leading] - 'a'] = 1 + d;
    factors->result = read_operand(&reader, last, (int)strlen(last), result);
    for (const char *word = text; word < last - 1; factors->operand_count++) {
        int length = (int)strcspn(word, ",-");
        const struct shape *shape = operands[factors->operand_count];
        if (shape)
            factors->operands[factors->operand_count] = read_operand(&reader, word, length, shape);
        word += length + 1;
    }
}

struct factor_word factor_word(int dims, unsigned marked, char mark)
{
    struct factor_word word = {0};
    for (int d = 0, length = 0; d < dims; d++) {
        if (!(marked >> d & 1))
            word.text[length++] = (char)('a' + d);
        else if (mark != MARK_DROPPED)
            word.text[length++] = (char)(mark == MARK_WHOLE ? 'A' + d : mark);
    }
    return word;
}

const char *factors_with_whole(struct arena *arena, int operands, int dims, unsigned whole)
{
    const struct factor_word word = factor_word(dims, whole, MARK_WHOLE);
    const char *text = word.text;
    for (int i = 1; i < operands; i++)
        text = arena_format(arena, "%s,%s", text, word.text);
    return arena_format(arena, "%s->%s", text, word.text);
}
