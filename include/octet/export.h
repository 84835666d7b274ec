#pragma once

/// Marks the symbols that a shared octet exports; everything else is hidden.
#define OCTET_API __attribute__((visibility("default")))
