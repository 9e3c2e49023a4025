/* Each verdict of `peer path`, on a node whose interfaces carry nothing. */
#include "control/commands.h"
#include "lib/stack.h"
#include "lib/stub_lnd.h"
#include "lnet/lnd_list.h"
#include "lnet/peer/peer.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

#define NIDS_MAX 130

/* NIDs are written as "1@efa" for 10.0.0.1@efa. One that ends in "!" is down, and in "?" ailing. */
struct scene {
    const char *local;
    const char *remote;
    const char *verdicts; /* the paths that are taken, and then the others */
    const char *preferred;
    const struct lnet_route *routes;
    const char *gateway; /* the NIDs of one that is multi-rail */
    bool has_figures;    /* each verdict is followed by the health and the priority, or -1 */
    bool no_fallback;
    bool single_rail;
};

static struct lnet_node *node;
static struct error error;

static size_t read_nids(const char *text, struct nid *nids, char *marks)
{
    size_t count = 0;

    for (; *text; text += strspn(text, "!? ")) {
        char whole[32];
        int length = (int)strcspn(text, "!? ");

        snprintf(whole, sizeof whole, "10.0.0.%.*s", length, text);
        cr_assert_null(nid_parse(whole, &nids[count]));
        text += length;
        marks[count++] = *text;
    }
    return count;
}

static void add_interfaces(const char *text)
{
    struct nid nids[NIDS_MAX];
    char marks[NIDS_MAX];

    for (size_t i = 0, count = read_nids(text, nids, marks); i < count; i++) {
        struct lnet_ni *ni =
            &stub_ni_open(node,
                          (struct stub_options){.nid = nids[i], .ranks_as = lnd_for(nids[i].type)})
                 ->ni;

        atomic_store(&ni->up, marks[i] != '!');
    }
}

static struct lnet_peer *add_peer(const char *text, bool multi_rail)
{
    struct nid nids[NIDS_MAX];
    char marks[NIDS_MAX];
    size_t count = read_nids(text, nids, marks);

    cr_assert_eq(lnet_peer_configure(node, nids, count, multi_rail, &error), 0);
    for (size_t i = 0; i < count; i++) {
        lnet_peer_ni_find(node, &nids[i])->reported_down = marks[i] == '!';
        if (marks[i] == '?')
            lnet_health_take_failure(node->nis[1 + i], lnet_peer_ni_find(node, &nids[i]));
    }
    return lnet_peer_ni_find(node, nids)->peer;
}

static void add_rules(const struct scene *scene)
{
    struct lnet_udsp rule = {0};
    struct lnet_route routes[8] = {0};
    struct lnet_route *route;
    size_t count = 0;

    if (scene->preferred)
        cr_assert_null(nid_pattern_parse(scene->preferred, &rule.source));
    cr_assert_eq(lnet_udsps_set(node, &rule, scene->preferred != NULL, &error), 0);
    for (; scene->routes && scene->routes[count].net; count++)
        routes[count] = scene->routes[count];
    cr_assert_eq(lnet_routes_set(node, routes, count, &error), 0);
    count = 0;
    cds_list_for_each_entry(route, &node->peers->routes, node)
        route->alive = routes[count++].alive;
}

static json_t *answer;

static void keep_answer(struct control_call *call, int status, char *text)
{
    (void)call;
    answer = status ? json_string(text) : json_loads(text, 0, NULL);
    free(text);
}

/* As a client that is no administrator. */
static void ask(const char *request)
{
    struct control_call call = {.node = node, .answer = keep_answer};
    const struct control_table table = control_commands(NULL);

    control_run(&call, &table, request, strlen(request));
}

static const char *short_nid(const json_t *path, const char *key)
{
    const char *text = json_string_value(json_object_get(path, key));

    return text ? text + strlen("10.0.0.") : "-";
}

static int figure(const json_t *path, const char *key)
{
    return json_object_get(path, key) ? (int)json_integer_value(json_object_get(path, key)) : -1;
}

static void describe(FILE *stream, const json_t *paths, bool has_figures)
{
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const json_t *path = json_array_get(paths, i);

        fprintf(stream, "%s>%s:%s%s ", short_nid(path, "local nid"),
                short_nid(path, json_object_get(path, "gateway") ? "gateway" : "peer nid"),
                json_string_value(json_object_get(path, "verdict")),
                json_is_true(json_object_get(path, "fallback")) ? "*" : "");
        if (has_figures)
            fprintf(stream, "%d/%d ", figure(path, "health"), figure(path, "priority"));
    }
}

static void begin(bool tcp_fallback)
{
    const struct lnet_settings settings = {.workers = 1,
                                           .transaction_timeout = 10 * SECOND,
                                           .health_sensitivity = 100,
                                           .fallback = tcp_fallback};

    node = stack_create(settings, 0);
}

static void check(const struct scene *scene)
{
    char text[8192];
    FILE *stream = fmemopen(text, sizeof text, "w");
    char request[128];

    begin(!scene->no_fallback);
    add_interfaces(scene->local);
    struct lnet_peer *peer = add_peer(scene->remote, !scene->single_rail);
    if (scene->gateway)
        add_peer(scene->gateway, true)->takes_pushes = true;
    add_rules(scene);
    lnet_peer_publish(node, peer);
    snprintf(request, sizeof request, "{\"command\": \"peer path\", \"nid\": \"%s\"}",
             nid_text(&peer->primary).text);
    ask(request);

    const json_t *taken = json_object_get(json_object_get(answer, "path"), "taken");
    describe(stream, taken, scene->has_figures);
    describe(stream, json_object_get(json_object_get(answer, "path"), "rejected"),
             scene->has_figures);
    fclose(stream);
    if (json_array_size(taken) < LNET_PATHS_MAX)
        cr_expect_str_eq(text, scene->verdicts);
    else
        cr_expect_str_eq(text + strlen(text) - strlen(scene->verdicts), scene->verdicts);
    cr_expect_eq(json_array_size(taken), peer->paths->count, "the workers use other paths");
    json_decref(answer);
    lnet_node_destroy(node);
}

TestSuite(path, .init = rcu_thread_begin, .fini = rcu_thread_end, .timeout = 60);

/* To tcp1, through 10.0.0.HOST on tcpNUMBER. */
static struct lnet_route route(uint8_t host, uint16_t number, int hops, uint32_t priority,
                               bool alive)
{
    return (struct lnet_route){
        .net = net_make(NET_TYPE_TCP, 1),
        .gateway = nid_make(net_make(NET_TYPE_TCP, number), (uint8_t[]){10, 0, 0, host}, 4),
        .hops = hops,
        .priority = priority,
        .alive = alive,
    };
}

Test(path, every_loser_has_its_reason)
{
    const struct lnet_route one[] = {route(20, 0, 1, 0, true), {.net = 0}};
    const struct lnet_route several[] = {route(20, 0, 2, 0, true), route(21, 0, 1, 0, true),
                                         route(22, 0, 1, 1, true), route(23, 0, 1, 0, false),
                                         route(24, 5, 1, 0, true), {.net = 0}};
    const struct scene scenes[] = {
        {"1@efa 1@tcp", "8@efa 8@tcp 8@tcp3",
         .verdicts = "1@efa>8@efa:taken 1@tcp>8@tcp:efa-first* ->8@tcp3:no-network "},
        {"1@efa 1@tcp", "8@efa 8@tcp", "1@tcp>8@tcp:taken 1@efa>8@efa:priority ",
         .preferred = "tcp"},
        {"1@efa 1@tcp", "8@efa? 8@tcp", .verdicts = "1@tcp>8@tcp:taken* 1@efa>8@efa:health "},
        {"1@efa 1@tcp", "8@efa! 8@tcp", .verdicts = "1@tcp>8@tcp:taken* 1@efa>8@efa:peer-down "},
        {"1@efa! 1@tcp", "8@efa 8@tcp", "1@efa>8@efa:interface-down 1@tcp>8@tcp:no-fallback* ",
         .no_fallback = true},
        {"1@efa 2@efa", "8@efa 9@efa",
         .verdicts = "1@efa>8@efa:taken 2@efa>9@efa:taken 2@efa>8@efa:rail 1@efa>9@efa:rail "},
        {"1@efa 2@efa", "8@efa? 9@efa",
         .verdicts = "2@efa>9@efa:taken 1@efa>8@efa:health 2@efa>8@efa:health 1@efa>9@efa:health "},
        {"1@tcp 2@tcp", "8@tcp 9@tcp",
         "1@tcp>8@tcp:taken 2@tcp>8@tcp:one-source ->9@tcp:not-multi-rail ", .single_rail = true},
        {"1@tcp", "8@tcp1 8@tcp", "1@tcp>8@tcp:taken 1@tcp>20@tcp:direct-first ", .routes = one},
        {"1@tcp", "8@tcp1",
         "1@tcp>21@tcp:taken 1@tcp>20@tcp:hops 1@tcp>22@tcp:priority 1@tcp>23@tcp:route-down "
         "->24@tcp5:no-gateway ",
         .routes = several},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(scenes); i++)
        check(&scenes[i]);
}

Test(path, each_shows_its_health_and_priority)
{
    const struct scene scenes[] = {
        {"1@efa 2@efa", "8@efa? 9@efa",
         "2@efa>9@efa:taken 902/-1 1@efa>8@efa:health 900/-1 2@efa>8@efa:health 901/-1 "
         "1@efa>9@efa:health 901/-1 ",
         .has_figures = true},
        {"1@efa 1@tcp", "8@efa! 8@tcp", "1@tcp>8@tcp:taken 1000/0 1@efa>8@efa:peer-down 0/-1 ",
         .preferred = "tcp", .has_figures = true},
        {"1@tcp", "8@tcp!", "1@tcp>8@tcp:taken -1/-1 ", .single_rail = true, .has_figures = true},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(scenes); i++)
        check(&scenes[i]);
}

Test(path, a_gateway_is_reached_on_its_healthiest_rail_and_else_on_the_network_of_its_route)
{
    const struct lnet_route on_tcp[] = {route(20, 0, 1, 7, true), {.net = 0}};
    struct lnet_route on_efa[] = {route(20, 0, 1, 7, true), {.net = 0}};

    cr_assert_null(nid_parse("10.0.0.20@efa", &on_efa->gateway));
    const struct scene scenes[] = {
        {"1@tcp 2@tcp 1@tcp2", "8@tcp1",
         "1@tcp>20@tcp:taken 2@tcp>20@tcp:taken 2@tcp>20@tcp:rail 1@tcp>20@tcp:rail "
         "1@tcp2>20@tcp:network ",
         .routes = on_tcp, .gateway = "20@tcp 21@tcp 20@tcp2"},
        {"1@tcp 2@tcp", "8@tcp1", "1@tcp>20@tcp:taken -1/7 ", .routes = on_tcp,
         .has_figures = true},
        {"1@tcp! 2@tcp", "8@tcp1! 9@tcp1", "2@tcp>20@tcp:taken 2@tcp>20@tcp:peer-down ",
         .routes = on_tcp},
        {"1@efa 1@tcp", "8@tcp1", "1@tcp>20@efa:taken* 1000/7 1@efa>20@efa:health 900/7 ",
         .routes = on_efa, .gateway = "20@efa? 20@tcp", .has_figures = true},
        {"1@efa 1@tcp", "8@tcp1", "1@efa>20@efa:taken 1@tcp>20@efa:no-fallback* ", .routes = on_efa,
         .gateway = "20@efa? 20@tcp", .no_fallback = true},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(scenes); i++)
        check(&scenes[i]);
}

Test(path, a_nid_that_is_no_peer_is_explained_too)
{
    static const char *const cases[][2] = {
        {"{\"command\": \"peer path\", \"nid\": \"10.0.0.8@tcp\"}", "1@tcp>8@tcp:taken "},
        {"{\"command\": \"peer path\", \"nid\": \"10.0.0.8@efa\"}", ""}};

    begin(true);
    add_interfaces("1@tcp 2@tcp");
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        char text[256] = "";
        FILE *stream = fmemopen(text, sizeof text, "w");

        ask(cases[i][0]);
        describe(stream, json_object_get(json_object_get(answer, "path"), "taken"), false);
        fclose(stream);
        cr_expect_str_eq(text, cases[i][1]);
        json_decref(answer);
    }
    cr_expect_eq(node->peers->peer_ni_count, 0);
    lnet_node_destroy(node);
}

Test(path, those_beyond_the_limit_are_surplus)
{
    char remote[NIDS_MAX * 8];
    int length = 0;

    for (unsigned i = 0; i <= LNET_PATHS_MAX; i++)
        length += sprintf(remote + length, "%u@tcp ", 10 + i);
    check(
        &(struct scene){"1@tcp", remote, .verdicts = "1@tcp>137@tcp:taken 1@tcp>138@tcp:surplus "});
}

Test(path, bad_and_forbidden_requests_are_refused)
{
    static const char *const cases[][2] = {
        {"{\"command\": \"stats reset\"}", "for administrators"},
        {"{\"command\": \"conn close\", \"net\": \"tcp\"}", "for administrators"},
        {"{\"command\": \"peer path\"}", "needs one NID"},
        {"{\"command\": \"peer path\", \"nid\": \"10.0.0.*@tcp\"}", "needs one NID"},
        {"{\"command\": \"peer show\", \"nid\": []}", "name one NID"},
        {"{\"command\": \"peer show\", \"nid\": [\"tcp\"]}", "is not a NID"},
    };

    begin(true);
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        ask(cases[i][0]);
        cr_expect(json_is_string(answer) && strstr(json_string_value(answer), cases[i][1]), "%s",
                  cases[i][0]);
        json_decref(answer);
    }
    lnet_node_destroy(node);
}
