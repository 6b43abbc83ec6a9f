#pragma once

extern "C" long device_count();
