/* JSON on stdout, built with jansson. A json_of_ function gives a new reference. */
#ifndef CLIENT_CTL_RENDER_JSON_H
#define CLIENT_CTL_RENDER_JSON_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Never NULL: bytes that are not UTF-8 become U+FFFD. */
json_t *json_of_text(const char *text);

/* Each sets one key of an object. */
void json_set_text(json_t *object, const char *key, const char *text);
void json_set_integer(json_t *object, const char *key, int64_t number);
/* null unless the number is finite. */
void json_set_real(json_t *object, const char *key, double number);
void json_set_flag(json_t *object, const char *key, bool flag);
void json_set_shape(json_t *object, const char *key, const int64_t *shape, size_t count);
void json_set_numbers(json_t *object, const char *key, const uint32_t *numbers, size_t count);
/* Gives the list, which the object owns. */
json_t *json_set_list(json_t *object, const char *key);
/* Gives the new object at the end of the list, which owns it. */
json_t *json_add_object(json_t *list);

/* These take over the reference. The first prints a whole document, on one line. */
void json_print(json_t *document);
/* Prints an object up to the value of one more key. The caller prints that, and the "}". */
void json_print_until(json_t *object, const char *key);

#endif
