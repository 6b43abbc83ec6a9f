#include <string>

namespace c10 {
const char *version() { return VERSION; }
int length(std::string text) { return text.size(); }
#ifdef HAS_RETIRED
int retired(int number) { return number; }
#endif
}  // namespace c10
