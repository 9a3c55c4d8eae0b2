#include "client/ctl/render/json.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/arena.h"
#include "proto/base/utf8.h"

/* The output is ASCII, so that no control character of Unicode's reaches a terminal. */
static const size_t dump_flags = JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9);

json_t *json_of_text(const char *text)
{
    static const char replacement[] = "\xef\xbf\xbd";
    char *valid = heap_allocate(strlen(text) + 1, strlen(replacement));
    for (char *end = valid; *text;) {
        uint32_t code_point;
        size_t length = (size_t)utf8_decode(text, &code_point);
        end = length ? mempcpy(end, text, length) : stpcpy(end, replacement);
        text += length ? length : 1;
    }
    json_t *string = json_string(valid);
    free(valid);
    return string;
}

void json_set_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, json_of_text(text));
}

void json_set_integer(json_t *object, const char *key, int64_t number)
{
    json_object_set_new(object, key, json_integer(number));
}

void json_set_real(json_t *object, const char *key, double number)
{
    json_object_set_new(object, key, isfinite(number) ? json_real(number) : json_null());
}

void json_set_flag(json_t *object, const char *key, bool flag)
{
    json_object_set_new(object, key, json_boolean(flag));
}

void json_set_shape(json_t *object, const char *key, const int64_t *shape, size_t count)
{
    json_t *list = json_set_list(object, key);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(shape[i]));
}

void json_set_numbers(json_t *object, const char *key, const uint32_t *numbers, size_t count)
{
    json_t *list = json_set_list(object, key);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(numbers[i]));
}

void json_set_texts(json_t *object, const char *key, const char *const *texts, size_t count)
{
    json_t *list = json_set_list(object, key);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_of_text(texts[i]));
}

json_t *json_set_list(json_t *object, const char *key)
{
    json_t *list = json_array();
    json_object_set_new(object, key, list);
    return list;
}

json_t *json_add_object(json_t *list)
{
    json_t *object = json_object();
    json_array_append_new(list, object);
    return object;
}

void json_print(json_t *document)
{
    assert(document);
    json_dumpf(document, stdout, dump_flags);
    putchar('\n');
    json_decref(document);
}

void json_print_until(json_t *object, const char *key)
{
    assert(json_object_size(object) > 0);
    putchar('{');
    json_dumpf(object, stdout, dump_flags | JSON_EMBED);
    printf(", \"%s\": ", key);
    json_decref(object);
}
