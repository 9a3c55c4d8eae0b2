/* Messages that share a frame. */
#include "proto/wire/parcel.h"
#include "proto/wire/wire.h"
#include "tests/suite.h"

/* Of a card's bytes: small ones, a few to a parcel, about a parcel, and more than two bytes hold.
 */
static const size_t sizes[] = {0,     1,     200, 300,   5000, 5000, 5000,  5000,  16370,
                               16376, 16377, 0,   16384, 0,    0,    70000, 65536, 3};

START_TEST(messages_come_out_whole_and_in_order)
{
    static uint8_t filling[70000];
    struct parcel *parcels = NULL;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        Wire__Card card = WIRE__CARD__INIT;
        card.communicator = i;
        card.card = (ProtobufCBinaryData){sizes[i], filling};
        parcels_add(&parcels, &card.base);
    }
    ck_assert_uint_eq(parcels->count, 7);
    struct arena arena = {0};
    size_t count = 0;
    for (struct parcel *parcel = parcels, *next; parcel; parcel = next) {
        ProtobufCBinaryData frame = parcel_frame(parcel), packed;
        for (size_t position = 0; parcel_next(frame.data, frame.len, &position, &packed); count++) {
            const Wire__Card *card =
                wire_unpack(&arena, &wire__card__descriptor, packed.data, packed.len);
            ck_assert_ptr_nonnull(card);
            ck_assert_uint_eq(card->communicator, count);
            ck_assert_uint_eq(card->card.len, sizes[count]);
        }
        next = parcel->next;
        parcel_destroy(parcel);
    }
    ck_assert_uint_eq(count, COUNT_OF(sizes));
    arena_free(&arena);
}
END_TEST

START_TEST(a_frame_that_is_cut_short_gives_its_whole_messages)
{
    static const uint8_t frame[] = {0, 2, 0, 'a', 'b', 0, 0, 1, 0, 'c'};
    /* By the frame's length. With no mark, it is one empty message. */
    static const size_t counts[] = {1, 0, 0, 0, 0, 1, 1, 2, 2, 2, 3};
    ProtobufCBinaryData packed;
    size_t count = 0;
    for (size_t position = 0; parcel_next(frame, _i, &position, &packed); count++)
        ck_assert(packed.data + packed.len <= frame + _i);
    ck_assert_uint_eq(count, counts[_i]);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("parcel");
    TCase *tests = suite_add_case(suite, "parcel");
    tcase_add_test(tests, messages_come_out_whole_and_in_order);
    tcase_add_loop_test(tests, a_frame_that_is_cut_short_gives_its_whole_messages, 0, 11);
    return suite;
}
