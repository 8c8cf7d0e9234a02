// libfabric's headers spell this with capitals, and mingw's file has none.
#include <windows.h>
