/*
 * Linked into the static binary only. A static glibc still obeys the host's nsswitch.conf, and would load modules such
 * as "resolve" or "myhostname" that were built for another glibc. This keeps it to the sources that are built in.
 */
#include <nss.h>

__attribute__((constructor)) static void use_built_in_name_services(void) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
}
