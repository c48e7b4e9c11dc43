/* A stand-in for the part of NVIDIA's driver that lists GPUs. drivers.py configures it. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int sms[16], count;

static int numbers(const char *text, int *out) {
    int found = 0;
    for (char *end; *text >= '0' && *text <= '9' && found < 16; text = end + (*end == ','))
        out[found++] = strtol(text, &end, 10);
    return found;
}

int cuDriverGetVersion(int *version) { *version = atoi(getenv("STAND_IN_VERSION")); return 0; }

int cuInit(unsigned flags) {
    const char *broken = getenv("STAND_IN_BROKEN"), *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (getenv("STAND_IN_DELAY")) sleep(atoi(getenv("STAND_IN_DELAY")));
    if (broken) return strcmp(broken, "crash") ? 803 : raise(SIGSEGV);
    int all[16], chosen[16], present = numbers(getenv("STAND_IN_SMS"), all);
    int wanted = visible ? numbers(visible, chosen) : present;
    for (count = 0; count < wanted && (!visible || chosen[count] < present); count++)
        sms[count] = all[visible ? chosen[count] : count];
    return count ? 0 : 100;
}

int cuDeviceGetCount(int *out) { *out = count; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stand-in"); return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    if (attribute == 20) return *value = getenv("STAND_IN_EXCLUSIVE") ? 3 : 0, 0;
    *value = attribute == 75 ? sms[device] / 10 : sms[device] % 10;
    return attribute != 75 && attribute != 76;
}

/* In exclusive mode a context is a lock, which its process may take again and no other can. */
int cuDevicePrimaryCtxRetain(void **context, int device) {
    const char *lock = getenv("STAND_IN_EXCLUSIVE");
    return lock && lockf(open(lock, O_RDWR | O_CREAT, 0600), F_TLOCK, 0) ? 46 : 0;
}
