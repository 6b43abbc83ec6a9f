#pragma once

// The sum of the digits.
inline long checksum(long value) {
  long sum = 0;
  for (; value > 9; value /= 10) {
    sum += value % 10;
  }
  return sum;
}
