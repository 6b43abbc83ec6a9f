#include "device.h"

long device_count() { return 8; }
