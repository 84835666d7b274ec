#pragma once

// Any elementwise computation from one tensor of bytes to another is a table of 256 entries. The
// reference kernels fill it in, so it rounds wherever the file does.

#include "providers/int8/qdq_edges.h"

namespace octet::int8 {

/// Empty for the identity.
using Table = std::optional<ByteTable>;

inline const ByteTable* pointer_to(const Table& table) { return table ? &*table : nullptr; }

/// Whether the operator is elementwise, or is a Q or DQ, which is so with one scale.
bool may_join_table(const Node& node);

/// Takes the longest computation that starts at the cursor's bytes and ends in bytes, if any.
Table match_table(Cursor& cursor);

/// The same where the cursor is at real values that were only moved or selected from `source`.
/// Gives false, and takes nothing, unless they are quantized again.
bool match_table_after_move(Cursor& cursor, const Source& source, Table& table);

/// The same from the offered node, which reads `source` dequantized. Others may read it too.
std::optional<Cursor> match_table_from(PatternContext& context, NodeId node, const Source& source,
                                       Table& table);

/// Turns signed bytes into unsigned ones 128 higher, and back.
const ByteTable& sign_flip_table();

}  // namespace octet::int8
