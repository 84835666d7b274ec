// docs/operators.md ends with tables that are made here. To bring them up to date:
//
//     OCTET_UPDATE_DOCS=1 build/release/test/test_ops

#include <doctest/doctest.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

#include "ops/op.h"
#include "ops/passes/expand_operators.h"

namespace octet::test {
namespace {

const std::string kMarker = "<!-- Generated from here on by test/ops/documentation_test.cpp. -->\n";

std::string operator_tables() {
  // By domain and name; the first definition listed has the lowest opset.
  std::map<std::string, std::map<std::string, std::string>> notes;
  for (const OpDef& op : all_ops()) {
    notes[std::string(op.domain)].emplace(op.name, std::to_string(op.first_opset));
  }
  for (const OperatorName& op : expanded_operators()) {
    notes[std::string(op.domain)].emplace(op.name, "any; rewritten at load");
  }
  std::string text;
  for (const auto& [domain, operators] : notes) {
    text += "\n## " + std::to_string(operators.size()) + " operators of " +
            (domain.empty() ? "ONNX, up to opset " + std::to_string(kLatestOpset) : domain) +
            "\n\n| Operator | From opset |\n|---|---|\n";
    for (const auto& [name, note] : operators) text += "| " + name + " | " + note + " |\n";
  }
  return text;
}

TEST_CASE("docs/operators.md lists the operators that there are") {
  const std::string path = OCTET_SOURCE_DIR "/docs/operators.md";
  std::stringstream file;
  file << std::ifstream(path).rdbuf();
  const size_t marker = file.str().find(kMarker);
  REQUIRE(marker != std::string::npos);
  const std::string wanted = file.str().substr(0, marker) + kMarker + operator_tables();
  if (std::getenv("OCTET_UPDATE_DOCS")) {
    REQUIRE((std::ofstream(path) << wanted).good());
  } else {
    const bool current = file.str() == wanted;
    CHECK_MESSAGE(current, "to update it: OCTET_UPDATE_DOCS=1 build/release/test/test_ops");
  }
}

}  // namespace
}  // namespace octet::test
