/* selftest: chooses between being a node and being a console. */
#include "selftest/selftest.h"

int command_selftest(struct session *session)
{
    const struct arguments *arguments = &session->arguments;
    if (!(arguments->given & WITH(SERVE)))
        return arguments->word_count
                   ? selftest_measure(session)
                   : MISUSE("selftest needs the servers' NIDs, or --serve to be a test node");
    if (arguments->word_count || arguments->given & ~(WITH(SERVE) | WITH(TIMEOUT) | GLOBAL_OPTIONS))
        return MISUSE("'selftest --serve' takes only --timeout; a console chooses what to run");
    return selftest_serve(session);
}
