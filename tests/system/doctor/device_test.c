/* The doctor on a host whose driver is the model, under the real libibverbs and libefa. */
#include "support.h"

#include <sched.h>
#include <unistd.h>

TestSuite(device, .fini = daemons_stop);

/* A host with one device and these settings of the model, where root has no leave to pin more. */
static struct daemon *host_with(const char *settings, const char *memlock, const char *more)
{
    static unsigned count;
    const char *sysfs = scratch_path(text_of("sys%u", ++count));
    const char *function = text_of("%s/bus/pci/devices/0000:00:00.0", sysfs);
    /* Not for setpriv, which cannot load a model that is built with a sanitizer. */
    const char *preload = text_of("LD_PRELOAD=%s", EFA_MODEL_LIBRARY);

    shell(
        text_of("mkdir -p %s/driver %s/module/efa; cd %s; echo 0x1d0f >vendor; echo 0xefa1 >device",
                function, sysfs, function));
    return daemon_prepare((struct daemon_options){
        .yaml = text_of("%s%s", daemon_yaml("efa_0", 1), more),
        .prefix = geteuid() == 0 ? WORDS("setpriv", "--inh-caps=-ipc_lock",
                                         "--bounding-set=-ipc_lock", "env", preload)
                                 : WORDS("env", preload),
        .environment =
            WORDS(text_of("SYSFS_PATH=%s", sysfs),
                  text_of("EFA_MODEL=address=%s%s", loopback_address(count), settings),
                  memlock ? text_of("EFA_MODEL_MEMLOCK=%s", memlock) : "EFA_MODEL_MEMLOCK"),
    });
}

Test(device, faults_are_found_with_the_daemon_down)
{
    static const struct {
        const char *settings;
        const char *memlock;
        const char *failures;
        const char *start;
        const char *part;
    } cases[] = {
        {"", NULL, "daemon", "ok device", "efa_0 opens, and has RDMA READ"},
        {",without=read", NULL, "daemon,device", "failed device", "efa_0 has no RDMA READ"},
        {",forbidden", NULL, "daemon,permissions", "failed permissions", "/dev/infiniband/uverbs0"},
        {",name=efa_1", NULL, "daemon,device", "failed device", "this host has efa_1"},
        {"", "64", "daemon,memlock", "failed memlock", "may pin 64 KiB, and needs 25600"},
        {",node=1,cpu=1023", NULL, "daemon", "warning numa", "efa_0 is on node 1, but core"},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        json_t *checks = doctor(host_with(cases[i].settings, cases[i].memlock, ""), NULL);

        EXPECT_VERDICT(checks, cases[i].start, cases[i].part);
        cr_expect_str_eq(checks_with(checks, "failed"), cases[i].failures, "case %zu: %s", i,
                         checks_with(checks, "failed"));
    }
}

Test(device, the_kernels_modules_are_read_from_sysfs)
{
    struct daemon *daemon = host_with("", NULL, "");

    shell(text_of("cd %s; rmdir module/efa bus/pci/devices/*/driver; mkdir module/lnet",
                  scratch_path("sys1")));
    json_t *checks = doctor(daemon, NULL);
    EXPECT_VERDICT(checks, "failed driver", "modprobe efa");
    EXPECT_VERDICT(checks, "warning kernel lnet", "is loaded");

    shell(text_of("cd %s/bus/pci/devices/*; echo 0xec20 >device", scratch_path("sys1")));
    EXPECT_VERDICT(doctor(daemon, NULL), "failed driver", "no EFA device on the PCI bus");
}

Test(device, a_daemon_starts_with_the_memlock_asked_for_and_tells_its_own_limit_and_cores)
{
    int cpu = sched_getcpu();
    struct daemon *near = host_with(text_of(",node=1,cpu=%d", cpu), "25600", "");
    struct daemon *far = host_with(",node=1,cpu=1023", NULL, text_of("  cpus: [%d]\n", cpu));

    daemon_restart(near);
    daemon_restart(far);
    near->command.prefix = NULL;
    near->command.environment = WORDS(text_of("SYSFS_PATH=%s", scratch_path("sys1")));
    json_t *checks = doctor(near, NULL);
    cr_expect_str_eq(checks_with(checks, "failed"), "");
    EXPECT_VERDICT(checks, "warning memlock", "efalnetd may pin only 25600 KiB");
    EXPECT_VERDICT(checks, "ok numa", "node 1");

    checks = doctor(far, NULL);
    EXPECT_VERDICT(checks, "ok memlock", "efalnetd may pin any amount");
    EXPECT_VERDICT(checks, "warning numa", text_of("core %d ", cpu));
}
