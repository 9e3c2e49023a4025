/*
 * Criterion starts libgit2 in the process of each test, for the diffs of criterion/new/assert.h,
 * which no test includes. libgit2 would parse all of the host's certificates, and under ASan that
 * takes longer than most tests do.
 */
int git_libgit2_init(void);
int git_libgit2_shutdown(void);

int git_libgit2_init(void)
{
    return 1;
}

int git_libgit2_shutdown(void)
{
    return 0;
}
