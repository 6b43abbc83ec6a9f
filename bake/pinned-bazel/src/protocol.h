#pragma once

constexpr int PROTOCOL_VERSION = 3;
