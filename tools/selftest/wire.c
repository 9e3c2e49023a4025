#include "selftest/wire.h"

#include "wire/bytes.h"

#define MAGIC 0xeeb0f00dU

/* Where a member of struct selftest_message is on the wire. A list ends with a size of 0. */
struct field {
    uint8_t offset;
    uint8_t size;
    uint16_t member;
};

/* clang-format off */
#define FIELD(offset, size, member) {offset, size, offsetof(struct selftest_message, member)}
#define FIELDS(...) (const struct field[]){__VA_ARGS__, {0}}
#define SESSION(offset) FIELD(offset, 8, session.nid), FIELD((offset) + 8, 8, session.stamp)
#define NAME(offset) FIELD(offset, SELFTEST_NAME_SIZE, name)
#define COUNTER(offset, size, member) FIELD(offset, size, counters.member)
#define REQUEST FIELD(24, 8, reply_id)
#define REPLY FIELD(24, 4, status)

static const struct layout {
    uint32_t request_type; /* the reply's is the next */
    const struct field *request;
    const struct field *reply;
} layouts[] = {
    [SELFTEST_DEBUG] = {10,
        FIELDS(REQUEST, SESSION(32)),
        FIELDS(REPLY, SESSION(28), FIELD(44, 4, timeout_seconds), NAME(52))},
    [SELFTEST_MAKE_SESSION] = {0,
        FIELDS(REQUEST, SESSION(32), FIELD(48, 4, force), NAME(52)),
        FIELDS(REPLY, SESSION(28), FIELD(44, 4, timeout_seconds), NAME(48))},
    [SELFTEST_REMOVE_SESSION] = {2,
        FIELDS(REQUEST, SESSION(32)),
        FIELDS(REPLY, SESSION(28))},
    [SELFTEST_BATCH] = {4,
        FIELDS(REQUEST, SESSION(32), FIELD(48, 8, batch), FIELD(56, 4, action),
               FIELD(60, 4, test_index), FIELD(64, 4, force)),
        FIELDS(REPLY, SESSION(28), FIELD(44, 4, active))},
    [SELFTEST_ADD_TEST] = {8,
        FIELDS(REQUEST, FIELD(32, 8, bulk_id), SESSION(40), FIELD(56, 8, batch),
               FIELD(64, 4, test_service), FIELD(68, 4, loop), FIELD(72, 4, concurrency),
               FIELD(76, 1, is_client), FIELD(77, 1, stop_on_error),
               FIELD(78, 4, destination_count)),
        FIELDS(REPLY, SESSION(28))},
    [SELFTEST_STAT] = {6,
        FIELDS(REQUEST, SESSION(32)),
        FIELDS(REPLY, SESSION(28),
               COUNTER(44, 4, milliseconds), COUNTER(48, 4, running_batches),
               COUNTER(52, 4, ending_sessions), COUNTER(56, 4, brw_errors),
               COUNTER(60, 4, ping_errors), COUNTER(64, 4, rpc_errors),
               COUNTER(68, 4, requests_sent), COUNTER(72, 4, requests_received),
               COUNTER(76, 4, requests_dropped), COUNTER(80, 4, rpcs_expired),
               COUNTER(84, 8, bulk_fetched), COUNTER(92, 8, bulk_sent),
               COUNTER(100, 4, msgs_alloc), COUNTER(104, 4, msgs_max), COUNTER(108, 4, errors),
               COUNTER(112, 4, send_count), COUNTER(116, 4, recv_count),
               COUNTER(120, 4, route_count), COUNTER(124, 4, drop_count),
               COUNTER(128, 8, send_length), COUNTER(136, 8, recv_length),
               COUNTER(144, 8, route_length), COUNTER(152, 8, drop_length))},
    [SELFTEST_BRW] = {12,
        FIELDS(REQUEST, FIELD(32, 8, bulk_id), FIELD(40, 4, bulk.direction),
               FIELD(44, 4, bulk.length), FIELD(48, 4, bulk.check)),
        FIELDS(REPLY)},
    [SELFTEST_PING] = {14,
        FIELDS(REQUEST, FIELD(32, 4, ping_magic), FIELD(36, 4, sequence), FIELD(40, 8, seconds),
               FIELD(48, 8, nanoseconds)),
        FIELDS(REPLY, FIELD(28, 4, ping_magic), FIELD(32, 4, sequence))},
};

static const struct field *const bulk_in_bytes = FIELDS(
    FIELD(82, 2, bulk.direction), FIELD(84, 2, bulk.check), FIELD(86, 4, bulk.length),
    FIELD(90, 4, bulk.offset));
static const struct field *const bulk_in_pages = FIELDS(
    FIELD(82, 4, bulk.direction), FIELD(86, 4, bulk.pages), FIELD(90, 4, bulk.check));
/* clang-format on */

static const struct field *body_of(const struct selftest_message *message)
{
    const struct layout *layout = &layouts[message->service];

    return message->is_reply ? layout->reply : layout->request;
}

/* What follows the body. Only a request to add a brw test has any. */
static const struct field *parameters_of(const struct selftest_message *message)
{
    static const struct field none = {0};

    if (message->service != SELFTEST_ADD_TEST || message->is_reply ||
        message->test_service != SELFTEST_BRW)
        return &none;
    return message->features & SELFTEST_BYTE_LENGTHS ? bulk_in_bytes : bulk_in_pages;
}

/* A field of up to 4 bytes is a uint32_t in the message. */
static void store_fields(const struct field *field, const struct selftest_message *message,
                         uint8_t *bytes)
{
    for (; field->size; field++) {
        const void *member = (const char *)message + field->member;
        uint8_t *place = bytes + field->offset;

        if (field->size == 1)
            *place = (uint8_t)(*(const uint32_t *)member);
        else if (field->size == 2)
            store_le16(place, (uint16_t)(*(const uint32_t *)member));
        else if (field->size == 4)
            store_le32(place, *(const uint32_t *)member);
        else if (field->size == 8)
            store_le64(place, *(const uint64_t *)member);
        else
            memcpy(place, member, strnlen(member, SELFTEST_NAME_SIZE - 1));
    }
}

static void load_fields(const struct field *field, const uint8_t *bytes,
                        struct selftest_message *message)
{
    for (; field->size; field++) {
        void *member = (char *)message + field->member;
        const uint8_t *place = bytes + field->offset;

        if (field->size == 1)
            *(uint32_t *)member = *place;
        else if (field->size == 2)
            *(uint32_t *)member = load_le16(place);
        else if (field->size == 4)
            *(uint32_t *)member = load_le32(place);
        else if (field->size == 8)
            *(uint64_t *)member = load_le64(place);
        else
            memcpy(member, place, strnlen((const char *)place, SELFTEST_NAME_SIZE - 1));
    }
}

void selftest_encode(const struct selftest_message *message, uint8_t *bytes)
{
    memset(bytes, 0, SELFTEST_MESSAGE_SIZE);
    store_le32(bytes, MAGIC);
    store_le32(bytes + 4, message->version);
    store_le32(bytes + 8, layouts[message->service].request_type + message->is_reply);
    store_le32(bytes + 20, message->features);
    store_fields(body_of(message), message, bytes);
    store_fields(parameters_of(message), message, bytes);
}

bool selftest_decode(const uint8_t *bytes, size_t length, struct selftest_message *message)
{
    if (length != SELFTEST_MESSAGE_SIZE || load_le32(bytes) != MAGIC)
        return false;
    uint32_t type = load_le32(bytes + 8);
    for (int service = SELFTEST_PING; service >= 0; service--) {
        if (!layouts[service].request || layouts[service].request_type != (type & ~1U))
            continue;
        *message = (struct selftest_message){
            .service = service,
            .is_reply = type & 1,
            .version = load_le32(bytes + 4),
            .features = load_le32(bytes + 20),
        };
        load_fields(body_of(message), bytes, message);
        load_fields(parameters_of(message), bytes, message);
        return true;
    }
    return false;
}

void selftest_destination_encode(struct selftest_destination destination, uint8_t *bytes)
{
    store_le64(bytes, destination.nid);
    store_le32(bytes + 8, destination.pid);
}

struct selftest_destination selftest_destination_decode(const uint8_t *bytes)
{
    return (struct selftest_destination){load_le64(bytes), load_le32(bytes + 8)};
}

bool selftest_request_is_safe(const struct selftest_message *request)
{
    const struct selftest_bulk *bulk = &request->bulk;

    if (request->service == SELFTEST_BRW)
        return selftest_length_is_safe(bulk->length);
    if (request->service != SELFTEST_ADD_TEST)
        return true;
    if (request->destination_count > SELFTEST_DESTINATIONS_MAX)
        return false;
    if (request->test_service != SELFTEST_BRW)
        return true;
    if (!(request->features & SELFTEST_BYTE_LENGTHS))
        return selftest_length_is_safe((uint64_t)bulk->pages * SELFTEST_PAGE_SIZE);
    /* A client does not allow for the offset when it allocates its pages. */
    return selftest_length_is_safe(bulk->length) && bulk->offset == 0;
}
