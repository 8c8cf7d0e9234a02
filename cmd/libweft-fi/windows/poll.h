// libfabric's headers include this for struct pollfd.
#include <winsock2.h>
