#include "acl/acl.h"

__attribute__((section(SECTION), used)) static const char device_code[] = "stand-in";
__attribute__((used)) static const char known_soc[] = "ascend910b3";
const char *kernel_soc() { return aclrtGetSocName(); }
