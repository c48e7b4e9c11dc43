#include "aclrtlaunch_all.h"

const char *kernel_soc();
const char *xlite_soc() { return kernel_soc(); }
