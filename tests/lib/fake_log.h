/* In the place of the daemon's log. */
#pragma once

/* Gets each line. While it is NULL, no line is formatted. */
extern void (*log_observer)(const char *line);
