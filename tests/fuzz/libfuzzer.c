/* libFuzzer's entry points. One executable holds every target, and FUZZ_TARGET names one. */
#include "fuzz.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    static const struct target *target;

    if (!target) {
        const char *name = getenv("FUZZ_TARGET");

        REQUIRE(name && target_named(name));
        target = target_named(name);
    }
    target_run(target, bytes, length);
    return 0;
}
