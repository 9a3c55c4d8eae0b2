/* Builds JSON with jansson, and prints it. Each json_of_ function returns a new reference. */
#ifndef CLIENT_CTL_RENDER_JSON_H
#define CLIENT_CTL_RENDER_JSON_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* This never returns NULL, since bytes that are not UTF-8 become U+FFFD. */
json_t *json_of_text(const char *text);

/* Each sets one key of an object. */
void json_set_text(json_t *object, const char *key, const char *text);
void json_set_integer(json_t *object, const char *key, int64_t number);
/* A number that is not finite becomes null. */
void json_set_real(json_t *object, const char *key, double number);
void json_set_flag(json_t *object, const char *key, bool flag);
void json_set_shape(json_t *object, const char *key, const int64_t *shape, size_t count);
void json_set_numbers(json_t *object, const char *key, const uint32_t *numbers, size_t count);
void json_set_texts(json_t *object, const char *key, const char *const *texts, size_t count);
/* Returns the new, empty list, which the object owns. */
json_t *json_set_list(json_t *object, const char *key);
/* Adds an empty object to the list, which owns it, and returns that object. */
json_t *json_add_object(json_t *list);

/* These take over the reference. The first prints a whole document, on one line. */
void json_print(json_t *document);
/* Prints an object up to the value of one more key. The caller prints that, and the "}". */
void json_print_until(json_t *object, const char *key);

#endif
