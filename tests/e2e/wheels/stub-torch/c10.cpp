#include <string>

namespace c10 {
const char *version() { return VERSION; }
int length(std::string text) { return text.size(); }
#ifdef HAS_RETIRED
int retired(int number) { return number; }
#endif
}  // namespace c10

// One function of the stable ABI, and one that torch only happens to export.
extern "C" const char *aoti_torch_version() { return VERSION; }
extern "C" int sgemm_() { return 0; }
