/* Where records go: lines of text or of JSON, or a pcap. */
#include "efalnetctl/trace/trace.h"

#include <time.h>

static void print_start(const struct record *record, json_t *fields)
{
    time_t seconds = (time_t)(record->time / SECOND);
    struct tm parts;
    char clock[16];

    strftime(clock, sizeof clock, "%T", localtime_r(&seconds, &parts));
    printf("%s.%06u %s %c %s", clock, (unsigned)(record->time % SECOND / 1000),
           text_in(fields, "local"), record->packet.pseudo.direction == LNET_INCOMING ? '<' : '>',
           text_in(fields, "peer"));
    json_object_del(fields, "time");
    json_object_del(fields, "local");
    json_object_del(fields, "direction");
    json_object_del(fields, "peer");
}

static void print_line(const struct record *record, json_t *fields)
{
    const char *key;
    json_t *value;

    print_start(record, fields);
    json_object_foreach(fields, key, value) {
        if (strcmp(key, "frame") == 0 || strcmp(key, "message") == 0)
            printf(" %s", json_string_value(value));
        else if (strcmp(key, "malformed") == 0)
            printf(" MALFORMED (%s)", json_string_value(value));
        else if (json_is_string(value))
            printf(" %s=%s", key, json_string_value(value));
        else
            printf(" %s=%" JSON_INTEGER_FORMAT, key, json_integer_value(value));
    }
}

int sink_write(struct sink *sink, const struct record *record)
{
    if (sink->dumper)
        return capture_write(sink, record);
    json_t *fields = record_decode(record);

    if (!fields)
        return FAILURE("out of memory");
    if (sink->as_json)
        json_dumpf(fields, stdout, JSON_COMPACT);
    else
        print_line(record, fields);
    json_decref(fields);
    return output_bytes("\n", 1);
}

int sink_flush(struct sink *sink)
{
    return sink->dumper ? capture_flush(sink) : output_flush();
}

void sink_close(struct sink *sink)
{
    if (sink->pcap)
        capture_close(sink);
}
