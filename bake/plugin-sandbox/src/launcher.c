#include <stdio.h>

#include "api.h"

int main(void) {
  const PluginApi* api = GetPluginApi();
  if (!api) {
    puts("no platform");
    return 1;
  }
  printf("%s with %d threads\n", api->platform, api->threads());
}
