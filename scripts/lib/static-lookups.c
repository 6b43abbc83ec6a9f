/* Linked into the static programs. glibc 2.34 and later has `files` and `dns` built in. For any
 * other service in nsswitch.conf it would load a library of the host, made for another glibc. */
#include <nss.h>

__attribute__((constructor)) static void use_built_in_lookups(void) {
  __nss_configure_lookup("hosts", "files dns");
  __nss_configure_lookup("passwd", "files");
}
