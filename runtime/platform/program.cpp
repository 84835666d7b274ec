#include "runtime/platform/program.h"

#include <sys/ioctl.h>
#include <unistd.h>

namespace octet {

std::optional<size_t> error_terminal_width() {
  constexpr size_t kUsualWidth = 80;
  if (::isatty(STDERR_FILENO) == 0) return std::nullopt;
  winsize size{};
  const bool known = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return known ? size.ws_col : kUsualWidth;
}

}  // namespace octet
