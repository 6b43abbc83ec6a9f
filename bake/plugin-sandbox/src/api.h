#pragma once

typedef struct {
  const char* platform;
  int (*threads)(void);
} PluginApi;

// Null if the platform is switched off or cannot be loaded.
const PluginApi* GetPluginApi(void);
