// Loads the vendor's plugin, which this library's run path finds, and forwards its entry point.
#include <dlfcn.h>
#include <stdio.h>

#include "api.h"

const PluginApi* GetPluginApi(void) {
#ifdef WITH_ACME
  void* plugin = dlopen("libacme_plugin.so", RTLD_NOW | RTLD_LOCAL);
  const PluginApi* (*entry)(void) = plugin ? dlsym(plugin, "GetPluginApi") : NULL;
  if (entry) return entry();
  fprintf(stderr, "%s\n", dlerror());
#endif
  return NULL;
}
