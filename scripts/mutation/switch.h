/*
 * Every source file that has mutants includes this first of all. The file that $EFALNET_MUTANTS
 * names has a byte for each mutant that turns it on, and then a byte for each that was reached.
 */
#pragma once

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MUTANTS_MAX 65536L

static unsigned char *mutant_switches;

/* By syscall(), since tests replace open() and mmap(). */
__attribute__((constructor(101))) static void map_mutant_switches(void)
{
    const char *path = getenv("EFALNET_MUTANTS");
    long fd = path ? syscall(SYS_openat, AT_FDCWD, path, O_RDWR) : -1;

    if (fd < 0)
        return;
    mutant_switches = (unsigned char *)syscall(SYS_mmap, NULL, 2 * MUTANTS_MAX,
                                               PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0L);
    syscall(SYS_close, fd);
}

__attribute__((noinline, unused, no_sanitize("address", "undefined"))) static int mutant(int number)
{
    if (!mutant_switches)
        return 0;
    mutant_switches[MUTANTS_MAX + number] = 1;
    return mutant_switches[number];
}
