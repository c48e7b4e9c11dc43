#include "acl/acl.h"

__attribute__((section(SECTION), used)) static const char device_code[] = "stand-in";
const char *kernel_soc() { return aclrtGetSocName(); }
