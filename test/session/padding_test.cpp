// With `skip_padding`, kept tokens get their usual results and padded ones zeros; or else the
// session says why not, and runs as usual.

#include <algorithm>
#include <limits>

#include "ops/passes/shape_table.h"
#include "ops/passes/skip_padding.h"
#include "session/engine.h"
#include "test/session/fixture.h"

namespace octet::test {
namespace {

using Tensors = std::vector<Tensor>;

constexpr int64_t kWidth = 24;
constexpr int64_t kHeads = 3;
constexpr int64_t kWords = 50;
constexpr int64_t kLongest = 80;
constexpr float kLowest = std::numeric_limits<float>::lowest();

/// The ways in which exporters hide the padding from attention.
enum class Masking { Added, AddedLowest, Expanded, Filled, Relative, Operator };
constexpr Masking kMaskings[] = {Masking::Added,  Masking::AddedLowest, Masking::Expanded,
                                 Masking::Filled, Masking::Relative,    Masking::Operator};

enum class Numbers { Float, Dynamic, DynamicAttention, Static };

/// A row for each sequence and a digit for each token, where 'h' is a half.
Tensor mask_of(const std::vector<std::string>& rows) {
  std::vector<float> values;
  for (const std::string& row : rows) {
    for (const char c : row) values.push_back(c == 'h' ? 0.5f : static_cast<float>(c - '0'));
  }
  return make_tensor({std::ssize(rows), std::ssize(rows[0])}, values);
}

const std::vector<std::string> kRagged = {"111100000", "000011111", "101100101",
                                          "000000000", "111111111", "000010000"};

struct Encoder : SessionFixture {
  explicit Encoder(Masking its_masking = Masking::Added, Numbers its_numbers = Numbers::Float,
                   const Shape& shape = {-1, -1})
      : masking(its_masking),
        numbers(its_numbers),
        ids(input(DataType::Int64, shape)),
        mask(floats(shape)) {}

  ValueId number(float value) { return constant(make_scalar(value)); }
  ValueId index(int64_t value) { return constant(make_scalar(value)); }
  ValueId size_of(ValueId x, int64_t axis) {
    return node("Gather", {node("Shape", {x}), ints({axis})});
  }
  ValueId list(std::vector<ValueId> sizes) {
    return node("Concat", std::move(sizes), {{"axis", int64_t{0}}});
  }
  ValueId transpose(ValueId x, const Ints& order) {
    return node("Transpose", {x}, {{"perm", order}});
  }
  ValueId cast(ValueId x, DataType type) {
    return node("Cast", {x}, {{"to", static_cast<int64_t>(type)}});
  }
  ValueId rounded(ValueId x, float scale, uint8_t zero_point = 128) {
    const ValueId step = number(scale);
    const ValueId zero = constant(make_scalar(zero_point));
    return node("DequantizeLinear", {node("QuantizeLinear", {x, step, zero}), step, zero});
  }

  ValueId dynamic_product(ValueId a, ValueId b) {
    const auto x = node_with_outputs(3, "DynamicQuantizeLinear", {a});
    const auto y = node_with_outputs(3, "DynamicQuantizeLinear", {b});
    const ValueId sums = node("MatMulInteger", {x[0], y[0], x[2], y[2]});
    return node("Mul", {cast(sums, DataType::Float32), node("Mul", {x[1], y[1]})});
  }

  ValueId linear(ValueId x) {
    ValueId weights = constant(random_floats(random, {kWidth, kWidth}, -0.3f, 0.3f));
    if (numbers == Numbers::Static) {
      x = rounded(x, 0.03f);
      weights = rounded(weights, 0.003f);
    }
    const bool dynamic = numbers == Numbers::Dynamic || numbers == Numbers::DynamicAttention;
    return node("Add", {dynamic ? dynamic_product(x, weights) : node("MatMul", {x, weights}),
                        noise({kWidth})});
  }

  ValueId product(ValueId a, ValueId b) {
    if (numbers == Numbers::DynamicAttention) return dynamic_product(a, b);
    if (numbers == Numbers::Float || numbers == Numbers::Dynamic) return node("MatMul", {a, b});
    return node("MatMul", {rounded(a, 0.03f), rounded(b, 0.03f)});
  }

  ValueId keys_mask() { return node("Unsqueeze", {mask, ints({1, 2})}); }

  ValueId hide(ValueId scores) {
    const ValueId length = size_of(scores, 3);
    if (masking == Masking::Filled) {
      const ValueId hidden = node("Equal", {keys_mask(), number(0)});
      return node("Where",
                  {node("Expand", {hidden, node("Shape", {scores})}), number(kLowest), scores});
    }
    if (masking == Masking::Expanded) {
      const ValueId seen = node("Expand", {cast(keys_mask(), DataType::Bool),
                                           list({size_of(ids, 0), ints({1}), length, length})});
      const ValueId hidden = number(-std::numeric_limits<float>::infinity());
      return node("Add", {scores, node("Where", {seen, number(0), hidden})});
    }
    if (masking == Masking::Relative) {
      const ValueId table = noise({1, kHeads, kLongest, kLongest});
      scores = node(
          "Add",
          {scores, node("Slice", {table, ints({0, 0}), list({length, length}), ints({2, 3})})});
    }
    const ValueId hidden = number(masking == Masking::AddedLowest ? kLowest : -10000);
    return node("Add", {scores, node("Mul", {node("Sub", {number(1), keys_mask()}), hidden})});
  }

  ValueId attend(ValueId q, ValueId k, ValueId v) {
    if (masking == Masking::Operator)
      return node("Attention", {q, k, v, cast(keys_mask(), DataType::Bool)});
    if (masking == Masking::Expanded) {
      const ValueId flat = node("Reshape", {k, list({ints({-1}), size_of(k, 2), size_of(k, 3)})});
      k = node("Reshape", {transpose(flat, {0, 2, 1}),
                           list({size_of(k, 0), size_of(k, 1), size_of(k, 3), size_of(k, 2)})});
      k = node("Mul", {k, number(0.7f)});
    } else {
      k = transpose(k, {0, 1, 3, 2});
    }
    const ValueId scores = node("Div", {product(q, k), number(2.5f)});
    ValueId weights = node("Softmax", {change_scores ? change_scores(scores) : hide(scores)});
    if (masking == Masking::Expanded)
      weights = node("Where", {node("IsNaN", {weights}), number(0), weights});
    return product(change_weights ? change_weights(weights) : weights, v);
  }

  ValueId layer(ValueId x) {
    const auto heads = [&] {
      const ValueId sizes = list({size_of(x, 0), ints({-1, kHeads, kWidth / kHeads})});
      return transpose(node("Reshape", {linear(x), sizes}), {0, 2, 1, 3});
    };
    const ValueId q = heads(), k = heads(), v = heads();
    const ValueId joined =
        node("Reshape", {transpose(attend(q, k, v), {0, 2, 1, 3}), node("Shape", {x})});
    const ValueId sum = node("Add", {node("Tanh", {linear(joined)}), x});
    return node("LayerNormalization", {sum, noise({kWidth}), noise({kWidth})});
  }

  ValueId embeddings() {
    const ValueId positions =
        masking == Masking::Relative
            ? node("CumSum", {cast(cast(mask, DataType::Bool), DataType::Int64), index(1)})
            : node("Range", {index(0), node("Squeeze", {size_of(ids, 1)}), index(1)});
    const ValueId words = node("Gather", {noise({kWords, kWidth}), ids});
    return node("Add", {words, node("Gather", {noise({kLongest + 1, kWidth}), positions})});
  }

  ValueId hidden() { return layer(layer(embeddings())); }

  Graph graph_of(std::vector<ValueId> outputs) {
    Graph graph = finish(std::move(outputs));
    for (Node& each : graph.nodes) each.opset = each.is("Attention") ? 23 : each.opset;
    graph[mask].name = "mask";
    return graph;
  }

  Tensors inputs_for(const Tensor& its_mask) {
    Tensor words(DataType::Int64, its_mask.shape());
    for (int64_t& word : words.values<int64_t>()) word = static_cast<int64_t>(random() % kWords);
    return {words, its_mask};
  }

  Tensor random_mask(int64_t sequences, int64_t length) {
    Tensor result(DataType::Float32, {sequences, length});
    for (float& value : result.values<float>()) value = random() % 3 == 0 ? 0 : 1;
    return result;
  }

  Masking masking;
  Numbers numbers;
  ValueId ids, mask;
  std::function<ValueId(ValueId)> change_scores, change_weights;
};

Engine skipping(const Graph& graph, int threads = 1) {
  return {graph, {.threads = threads, .skip_padding = true}};
}

/// The usual results, with zeros at the padding of those that have tokens.
Tensors expected_of(const Graph& graph, const Tensors& inputs) {
  Tensors results = Engine(graph, {.threads = 1}).run(inputs);
  const std::span<const float> mask = inputs[1].values<float>();
  for (Tensor& result : results) {
    if (result.shape().size() != 3) continue;
    const std::span<float> values = result.values<float>();
    for (size_t i = 0; i < values.size(); ++i) {
      if (mask[i / result.shape()[2]] == 0) values[i] = 0;
    }
  }
  return results;
}

void check_close(const Tensors& results, const Tensors& expected, double tolerance = 1e-4) {
  REQUIRE(results.size() == expected.size());
  for (size_t i = 0; i < results.size(); ++i) {
    INFO("output ", i);
    CHECK(max_difference(results[i], expected[i]) <= tolerance);
  }
}

void check_skips(const Graph& graph, const Tensors& inputs, double tolerance = 1e-4) {
  const Engine engine = skipping(graph);
  REQUIRE_MESSAGE(engine.padding().skipped, engine.padding().reason);
  CHECK(engine.padding().mask == "mask");
  check_close(engine.run(inputs), expected_of(graph, inputs), tolerance);
}

void check_runs_as_usual(Encoder& encoder, ValueId output, const std::string& why) {
  const Graph graph = encoder.graph_of({output});
  const Engine engine = skipping(graph);
  CHECK(!engine.padding().skipped);
  CHECK_MESSAGE(engine.padding().reason.find(why) != std::string::npos, engine.padding().reason);
  const Tensors inputs = encoder.inputs_for(mask_of(kRagged));
  CHECK(identical(engine.run(inputs)[0], Engine(graph, {.threads = 1}).run(inputs)[0]));
}

std::vector<StepInfo> steps_with(const Engine& engine, const Tensors& inputs,
                                 const std::string& op) {
  std::vector<StepInfo> steps = engine.steps(inputs);
  std::erase_if(steps, [&](const StepInfo& step) {
    return step.depth == 0 || std::ranges::count(step.ops, op) == 0;
  });
  return steps;
}

TEST_CASE("padding: kept tokens get their usual results, however the mask is applied") {
  for (const Masking masking : kMaskings) {
    INFO(static_cast<int>(masking));
    Encoder encoder(masking);
    const Graph graph = encoder.graph_of({encoder.hidden()});
    for (const Tensor& mask :
         {mask_of(kRagged), mask_of({"111", "111"}), mask_of({"000", "000"}), mask_of({"1"}),
          mask_of({"1", "0"}), encoder.random_mask(17, kLongest)}) {
      INFO(to_string(mask.shape()));
      check_skips(graph, encoder.inputs_for(mask));
    }
  }
}

TEST_CASE("padding: products see the kept tokens as one matrix, and nothing is unpacked between") {
  for (const Masking masking : kMaskings) {
    INFO(static_cast<int>(masking));
    Encoder encoder(masking);
    const Engine engine = skipping(encoder.graph_of({encoder.hidden()}));
    const Tensors inputs = encoder.inputs_for(mask_of(kRagged));
    const std::vector<StepInfo> products = steps_with(engine, inputs, "MatMul");
    CHECK(products.size() == 8);
    for (const StepInfo& step : products) CHECK(step.output_shape == Shape{1, 24, kWidth});
    const std::vector<StepInfo> attentions = steps_with(engine, inputs, "PackedAttention");
    CHECK(attentions.size() == 2);
    for (const StepInfo& step : attentions) CHECK(step.provider == "fp32");
    CHECK(steps_with(engine, inputs, "UnpackTokens").size() == 1);
    CHECK(steps_with(engine, inputs, "Transpose").empty());
  }
}

TEST_CASE("padding: the fast attention matches its reference, on any instruction set and threads") {
  for (const Masking masking : {Masking::Added, Masking::Expanded, Masking::Relative}) {
    Encoder encoder(masking);
    const Graph graph = encoder.graph_of({encoder.hidden()});
    const Graph packed = skip_padding(graph).graph;
    for (const Shape& shape : {Shape{2, kLongest}, Shape{33, 5}, Shape{3, 17}}) {
      const Tensors inputs = encoder.inputs_for(encoder.random_mask(shape[0], shape[1]));
      const Tensors expected = evaluate(packed, inputs);
      for (const Isa isa : supported_isas()) {
        const Tensors alone =
            Engine(graph, {.threads = 1, .isa = isa, .skip_padding = true}).run(inputs);
        check_close(alone, expected);
        const Engine shared(graph, {.threads = 3, .isa = isa, .skip_padding = true});
        CHECK(identical(shared.run(inputs)[0], alone[0]));
      }
    }
  }
}

TEST_CASE("padding: a result does not depend on the batches before it") {
  Encoder encoder;
  const Graph graph = encoder.graph_of({encoder.hidden()});
  const Engine veteran = skipping(graph);
  for (int64_t i = 0; i < 24; ++i) {
    const Tensors inputs = encoder.inputs_for(encoder.random_mask(1 + i % 3, 1 + i * 7 % 12));
    CHECK(identical(veteran.run(inputs)[0], skipping(graph).run(inputs)[0]));
  }
}

TEST_CASE("padding: masks of other numbers than 0 and 1 keep their meaning") {
  // Halves hide a token only in part, so where there is no 1 the padding is not hidden.
  const Tensor mask = mask_of({"1h1h00", "hhh000", "121000", "0h0001"});
  for (const Masking masking : {Masking::Added, Masking::Expanded, Masking::Filled}) {
    Encoder encoder(masking);
    // Float32 has few digits left for a score beside a bias of thousands.
    check_skips(encoder.graph_of({encoder.hidden()}), encoder.inputs_for(mask), 1e-2);
  }
}

TEST_CASE("padding: a sequence whose padding is not hidden is computed whole") {
  Encoder encoder;
  // The first word, if it is 0, makes its sequence's padding visible.
  const ValueId first =
      encoder.node("Slice", {encoder.ids, encoder.ints({0}), encoder.ints({1}), encoder.ints({1})});
  const ValueId hides = encoder.cast(encoder.cast(first, DataType::Bool), DataType::Float32);
  const ValueId padded = encoder.node("Sub", {encoder.mask, encoder.number(1)});
  const ValueId bias =
      encoder.node("Mul", {encoder.node("Mul", {padded, hides}), encoder.number(1e4)});
  encoder.change_scores = [&](ValueId scores) {
    return encoder.node("Add", {scores, encoder.node("Unsqueeze", {bias, encoder.ints({1, 2})})});
  };
  const Graph graph = encoder.graph_of({encoder.hidden()});
  const Tensors inputs = {make_tensor<int64_t>({2, 4}, {0, 5, 6, 7, 4, 5, 6, 7}),
                          mask_of({"1100", "1100"})};
  check_skips(graph, inputs);
  CHECK(steps_with(skipping(graph), inputs, "MatMul").at(0).output_shape == Shape{1, 6, kWidth});
}

TEST_CASE("padding: pooled outputs keep their values, even where they read a padded token") {
  for (const Masking masking : kMaskings) {
    INFO(static_cast<int>(masking));
    Encoder e(masking);
    const ValueId first_state = e.embeddings();
    const ValueId middle_state = e.layer(first_state);
    const ValueId x = e.layer(middle_state);
    const Attributes tokens = {{"axis", int64_t{1}}};
    const ValueId classes = e.linear(e.node("Gather", {x, e.index(0)}, tokens));
    const ValueId last = e.node("Gather", {x, e.index(-1)}, tokens);
    const ValueId sliced =
        e.node("Flatten", {e.node("Slice", {x, e.ints({0}), e.ints({1}), e.ints({1})})});
    const ValueId weights =
        e.node("Expand", {e.node("Unsqueeze", {e.mask, e.ints({2})}), e.node("Shape", {x})});
    const ValueId sum =
        e.node("ReduceSum", {e.node("Mul", {x, weights}), e.ints({1})}, {{"keepdims", int64_t{0}}});
    check_skips(e.graph_of({first_state, middle_state, x, classes, last, sliced, sum}),
                e.inputs_for(mask_of(kRagged)));
  }
}

TEST_CASE("padding: quantized encoders") {
  // A dynamic range no longer takes in the padding, so the rounding differs.
  for (const Numbers numbers : {Numbers::Dynamic, Numbers::DynamicAttention, Numbers::Static}) {
    INFO(static_cast<int>(numbers));
    Encoder encoder(Masking::Added, numbers);
    const Graph graph = encoder.graph_of({encoder.hidden()});
    Tensors inputs = encoder.inputs_for(mask_of(kRagged));
    check_skips(graph, inputs, numbers == Numbers::Static ? 1e-4 : 0.2);
    const Tensor before = skipping(graph).run(inputs)[0];
    inputs[0].values<int64_t>()[8] = (inputs[0].values<int64_t>()[8] + 1) % kWords;
    CHECK(identical(skipping(graph).run(inputs)[0], before));
  }
}

TEST_CASE("padding: models of fixed shape") {
  for (const Shape& shape : {Shape{1, 9}, Shape{kWidth, kWidth}, Shape{kHeads, 8}}) {
    INFO(to_string(shape));
    Encoder encoder(Masking::Added, Numbers::Float, shape);
    check_skips(encoder.graph_of({encoder.hidden()}),
                encoder.inputs_for(encoder.random_mask(shape[0], shape[1])));
  }
}

TEST_CASE("padding: shapes that the proof does not cover run as usual") {
  Encoder encoder;
  const Graph graph = encoder.graph_of({encoder.hidden()});
  const Engine engine = skipping(graph);
  Tensors inputs = encoder.inputs_for(mask_of({"11100", "11100"}));
  inputs[1] = mask_of({"11100"});
  CHECK(identical(engine.run(inputs)[0], Engine(graph, {.threads = 1}).run(inputs)[0]));
  inputs[1] = mask_of({"111"});
  check_error(ErrorCode::InvalidModel, "Add", [&] { engine.run(inputs); });
}

TEST_CASE("padding: what cannot be proved runs as usual, with the reason") {
  Encoder e;
  SUBCASE("a mean over all tokens") {
    check_runs_as_usual(e, e.node("ReduceMean", {e.hidden(), e.ints({1})}), "mixes tokens");
  }
  SUBCASE("a sum weighted by something else than the mask") {
    const ValueId weights = e.node("Unsqueeze", {e.node("Cos", {e.mask}), e.ints({2})});
    const ValueId weighted = e.node("Mul", {e.hidden(), weights});
    check_runs_as_usual(e, e.node("ReduceSum", {weighted, e.ints({1})}), "mixes tokens");
  }
  SUBCASE("a normalization over the tokens") {
    check_runs_as_usual(e, e.node("Softmax", {e.hidden()}, {{"axis", int64_t{1}}}), "mixes tokens");
  }
  SUBCASE("a convolution along the tokens") {
    const ValueId x = e.transpose(e.hidden(), {0, 2, 1});
    check_runs_as_usual(e, e.node("Conv", {x, e.noise({4, kWidth, 3})}), "Conv");
  }
  SUBCASE("a Reshape that moves elements to other tokens") {
    check_runs_as_usual(e, e.node("Reshape", {e.hidden(), e.ints({0, kWidth, -1})}), "Reshape");
  }
  SUBCASE("a shift of the tokens") {
    const ValueId rest =
        e.node("Slice", {e.hidden(), e.ints({1}), e.ints({kLongest}), e.ints({1})});
    check_runs_as_usual(e, rest, "Slice");
  }
  SUBCASE("attention without a mask") {
    e.change_scores = [](ValueId scores) { return scores; };
    check_runs_as_usual(e, e.hidden(), "without a mask");
  }
  SUBCASE("a mask that only dims the padding") {
    e.change_scores = [&](ValueId scores) { return e.node("Add", {scores, e.keys_mask()}); };
    check_runs_as_usual(e, e.hidden(), "does not hide");
  }
  SUBCASE("a mask of the queries") {
    e.change_scores = [&](ValueId s) {
      return e.transpose(e.hide(e.transpose(s, {0, 1, 3, 2})), {0, 1, 3, 2});
    };
    check_runs_as_usual(e, e.hidden(), "without a mask");
  }
  SUBCASE("a cap on the masked scores") {
    e.change_scores = [&](ValueId scores) { return e.node("Tanh", {e.hide(scores)}); };
    check_runs_as_usual(e, e.hidden(), "after their mask");
  }
  SUBCASE("a quantization that saturates the mask") {
    e.change_scores = [&](ValueId scores) { return e.rounded(e.hide(scores), 0.02f); };
    check_runs_as_usual(e, e.hidden(), "does not hide");
  }
  SUBCASE("weights that are not 0 for the padding") {
    e.change_weights = [&](ValueId weights) { return e.node("Add", {weights, e.number(0.1f)}); };
    check_runs_as_usual(e, e.hidden(), "mixes tokens");
  }
  SUBCASE("a causal mask") {
    e.change_scores = [&](ValueId scores) {
      const ValueId all = e.node("Expand", {e.number(-1e4), e.node("Shape", {scores})});
      return e.node("Add", {e.hide(scores), e.node("Trilu", {all, e.index(1)})});
    };
    check_runs_as_usual(e, e.hidden(), "causal");
  }
  SUBCASE("attention's weights as an output") {
    ValueId shown = ValueId::None;
    e.change_weights = [&](ValueId weights) { return shown = weights; };
    e.hidden();
    check_runs_as_usual(e, shown, "not laid out");
  }
  SUBCASE("no attention") { check_runs_as_usual(e, e.linear(e.embeddings()), "no attention"); }
}

TEST_CASE("padding: it is off by default, and a file cannot use its operators") {
  Encoder encoder;
  const Graph graph = encoder.graph_of({encoder.hidden()});
  CHECK(Engine(graph, {.threads = 1}).padding().reason == "skip_padding is off");
  CHECK(!Engine(graph, {.threads = 1, .optimize = false, .skip_padding = true}).padding().skipped);
  check_error(ErrorCode::Unsupported, "KeptTokens",
              [&] { const Engine engine(skip_padding(graph).graph, {.threads = 1}); });
}

}  // namespace
}  // namespace octet::test
