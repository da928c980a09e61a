// A libfabric that finds no network, under other names, for the bundled Open MPI. A real copy in the process would
// take the place of the site's, and of the site's verbs, which NCCL needs.
#include <errno.h>
#include <stddef.h>

int no_fi_getinfo(void) { return -ENODATA; }
int no_fi_fabric(void) { return -ENODATA; }
int no_fi_open(void) { return -ENOSYS; }
void* no_fi_dupinfo(void) { return NULL; }
void no_fi_freeinfo(void) {}
unsigned no_fi_version(void) { return 0; }
const char* no_fi_strerror(void) { return "the Open MPI that comes with longhaul has no libfabric"; }
const char* no_fi_tostr(void) { return ""; }
