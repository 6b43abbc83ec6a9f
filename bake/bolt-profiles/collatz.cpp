// Prints the number below a limit whose Collatz sequence is the longest.
#include <cstdio>
#include <cstdlib>

[[gnu::noinline]] static int length(unsigned long value) {
  int steps = 1;
  for (; value != 1; ++steps) value = value % 2 ? 3 * value + 1 : value / 2;
  return steps;
}

int main(int count, char** arguments) {
  const unsigned long limit = count > 1 ? std::strtoul(arguments[1], nullptr, 10) : 1000000;
  unsigned long best = 1;
  int longest = 1;
  for (unsigned long start = 2; start < limit; ++start) {
    if (const int steps = length(start); steps > longest) {
      best = start;
      longest = steps;
    }
  }
  std::printf("%lu takes %d steps\n", best, longest);
}
