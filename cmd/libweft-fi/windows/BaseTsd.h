// libfabric's headers spell this with capitals, and mingw's file has none.
#include <winsock2.h> // which has to come first

#include <windows.h>
