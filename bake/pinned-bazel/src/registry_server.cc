#include <cstdio>

#include "src/protocol.h"

#ifndef FLAVOUR
#define FLAVOUR 0
#endif

int main() { std::printf("protocol %d, flavour %d\n", PROTOCOL_VERSION, FLAVOUR); }
