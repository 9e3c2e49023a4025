#include "support.h"

#include "lib/fake_daemon.h"

#include <stdlib.h>

/* The `peer state` that lnetctl gives a multi-rail peer with no ping or push out. */
#define DISCOVERY_IS_OVER 273

struct daemon *a;
struct daemon *b;

/* Without health, so that a stall on a loaded machine does not move traffic to TCP. */
void pair_start(void)
{
    const char *sections = "global: {health_sensitivity: 0}";

    a = node_start((struct node){WORDS(tcp_at(1), efa_at(1)), .sections = sections});
    b = node_start((struct node){WORDS(tcp_at(2), efa_at(2)), .sections = sections});
}

static bool has_discovered_its_peer(const struct daemon *node)
{
    json_t *peers = node_peers(node);

    return json_array_size(peers) == 1 && number_at(peers, "0/peer state") == DISCOVERY_IS_OVER;
}

void pair_put(void)
{
    const char *file = scratch_write("payload", zeroed(100000), 100000);
    struct process *listener =
        process_await(ctl_start(b, WORDS("listen", "--portal", "40", "--count", "1")), "listening");

    if (!has_discovered_its_peer(a))
        output_of(a, WORDS("discover", tcp_nid(2)));
    AWAIT(has_discovered_its_peer(a) && has_discovered_its_peer(b));
    output_of(a, WORDS("put", tcp_nid(2), "--portal", "40", "--match", "1", "--ack", "--timeout",
                       "60", file));
    process_expect(listener, 0);
}

char *output_given(const char *answer, const char *const *words)
{
    struct fake *fake = zeroed(sizeof *fake);

    fake->control_reply = answer;
    fake_start(fake);
    struct process *process = ctl_run(&(struct daemon){.socket_path = fake->path}, words);
    fake_stop(fake);
    return process_output(process_expect(process, 0), NULL);
}

double value_of(const char *text, const char *series)
{
    const char *start = text_of("\nefalnetd_%s ", series);

    ASSERT_CONTAINS(text, start);
    return strtod(strstr(text, start) + strlen(start), NULL);
}
