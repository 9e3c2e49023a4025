/* Daemons in the test's own network. Node N is 127.1.0.N@tcp, 0.N.0.0@efa and 0.N.0.1@efa. */
#pragma once

#include "support.h"

#define NET(type, name) "  - {net type: " type ", local NI(s): [{interfaces: {0: '" name "'}}]}\n"
#define PATIENT "--timeout", "60"

extern struct daemon *nodes[4]; /* from 1 */

/* `yaml` is the entries of `net`, and then any other sections. */
struct daemon *start_with(const char *yaml);

/* `more` follows its three interfaces. */
void start_node(unsigned number, const char *more);

/* Enters the network, in which a rule of priority 1 can block a local address. */
void enter_cluster(void);

/* Runs efalnetctl with the words of a line. */
struct process *run_line(const struct daemon *daemon, const char *line);
void must_run(const struct daemon *daemon, const char *line);

/* The same on node 1, as a user who is no administrator. */
struct process *run_as_user(const char *line);

void serve_selftest(unsigned number);

/* The report of a check that has ended. Its exit status must agree with it. */
json_t *report_of(struct process *check);

/* Each outlier with that result as "CAUSE NODE LOCAL-NID PEER-NID", with "; " between them. */
const char *outliers_of(json_t *report, const char *result);
