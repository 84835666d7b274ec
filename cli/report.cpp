// The page that `compare --report` writes.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "comparison.h"

#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STB_IMAGE_WRITE_STATIC
#define STBI_WRITE_NO_STDIO
#include <stb_image_write.h>

namespace octet::cli {
namespace {

constexpr std::string_view kStyle = R"(
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; max-width: 1100px; margin: 2em auto;
       padding: 0 1em }
h1 { font-size: 22px; margin: 0 } h2 { font-size: 17px; margin: 1.6em 0 .2em }
p, small { color: #5b6675; margin: .2em 0 .6em }
.figures, .samples { display: flex; flex-wrap: wrap; gap: 12px; margin-top: 1em }
.figures div { background: #f1f4f8; border-radius: 6px; padding: 8px 16px; flex: auto }
.figures b { display: block; font-size: 18px }
table { border-collapse: collapse; width: 100% }
th, td { padding: 3px 8px; border-bottom: 1px solid #e3e8ee; text-align: left }
td:first-child { overflow-wrap: anywhere } .n { text-align: right; white-space: nowrap }
tr:target { background: #fff4d6 }
svg { display: block } svg text { font-size: 11px; fill: #5b6675 }
.grid { stroke: #e3e8ee } .alone { fill: #3d7dd8; color: #3d7dd8 } .sofar { color: #d9611c }
polyline { fill: none; stroke: #d9611c; stroke-width: 2 }
.covered { fill: #d5e5fb } .bars { fill: #44505f }
figure { margin: 0; width: 128px; font-size: 12px; overflow-wrap: anywhere }
figure.wide { width: 256px } .missed { color: #b3261e; font-weight: 600 }
.drawn { position: relative } .drawn img { display: block }
.drawn svg { position: absolute; inset: 0; width: 100%; height: 100% }
.drawn rect { fill: none; stroke: currentColor; stroke-width: 2; vector-effect: non-scaling-stroke }
.drawn path { fill: currentColor; opacity: .65 }
.float { color: #00a651 } .int8 { color: #ff2d95 } .both { color: #3d7dd8 }
)";

std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : text) {
    const bool special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    html += special ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return html;
}

/// Bars grow with the error, so the axis runs down from a clean 60 dB.
std::string error_chart(const std::vector<LayerComparison>& layers) {
  constexpr double kLeft = 44, kWidth = 1050, kTop = 10, kHeight = 200, kClean = 60;
  const auto y = [&](double decibels) {
    return kTop + kHeight * std::clamp(decibels / kClean, 0.0, 1.0);
  };
  std::string svg = R"(<svg viewBox="0 0 1100 220" role="img" aria-label="Error by layer">)";
  for (int decibels = 0; decibels <= kClean; decibels += 10) {
    svg +=
        fmt::format(R"(<path class="grid" d="M{0} {1:.1f}h{2}"/><text y="{3:.1f}">{4} dB</text>)",
                    kLeft, y(decibels), kWidth, y(decibels) + 4, decibels);
  }
  const double pitch = kWidth / static_cast<double>(layers.size());
  std::string line;
  for (size_t i = 0; i < layers.size(); ++i) {
    const LayerComparison& layer = layers[i];
    const double x = kLeft + pitch * static_cast<double>(i);
    svg += fmt::format(
        R"(<a href="#layer{}"><rect class="alone" x="{:.1f}" y="{:.1f}" width="{:.1f}" )"
        R"(height="{:.1f}"><title>{}</title></rect></a>)",
        i, x + 0.1 * pitch, y(layer.alone_sqnr_db), 0.8 * pitch, y(kClean) - y(layer.alone_sqnr_db),
        escaped(layer.name));
    line += fmt::format("{:.1f},{:.1f} ", x + pitch / 2, y(layer.sqnr_db));
  }
  return svg + fmt::format(R"(<polyline points="{}"/></svg>)", line);
}

std::string histogram(const LayerComparison& layer) {
  constexpr double kWidth = 192, kHeight = 30;
  if (layer.histogram.empty()) return {};
  const ValueRange covered = layer.quantized.value_or(layer.seen);
  const double low = std::min(covered.low, layer.seen.low);
  const double span = std::max(1e-30, std::max(covered.high, layer.seen.high) - low);
  const auto x = [&](double value) { return (value - low) / span * kWidth; };
  std::string svg =
      fmt::format(R"(<svg width="{}" height="{}"><title>{}: {:.4g} to {:.4g}</title>)", kWidth,
                  kHeight, escaped(layer.input), layer.seen.low, layer.seen.high);
  if (layer.quantized) {
    svg += fmt::format(R"(<rect class="covered" x="{:.1f}" width="{:.1f}" height="{}"/>)",
                       x(covered.low), x(covered.high) - x(covered.low), kHeight);
  }
  const auto height = [](uint64_t count) { return std::log1p(static_cast<double>(count)); };
  const double tallest = height(*std::max_element(layer.histogram.begin(), layer.histogram.end()));
  const double pitch =
      (x(layer.seen.high) - x(layer.seen.low)) / static_cast<double>(layer.histogram.size());
  svg += fmt::format(R"(<path class="bars" d="M{:.1f} {})", x(layer.seen.low), kHeight);
  for (const uint64_t count : layer.histogram) {
    svg += fmt::format("V{:.1f}h{:.2f}", kHeight * (1 - height(count) / tallest), pitch);
  }
  return svg + fmt::format(R"(V{}z"/></svg>)", kHeight);
}

std::string layer_section(const std::vector<LayerComparison>& layers) {
  if (layers.empty()) return {};
  std::string html =
      R"(<h2>Error by layer</h2><p>Signal to noise at each layer's output; higher on the chart is )"
      R"(worse. <b class="alone">Alone</b>: given the float model's input. <b class="sofar">So )"
      R"(far</b>: with the errors of the layers before it.</p>)" +
      error_chart(layers) +
      R"(<h2>Layers</h2><p>Histograms are of the layer's input, on a log scale, over the shaded )"
      R"(range of its quantizer. A layer's effect is its share of the error in the outputs.)"
      R"(</p><table><tr><th>Layer<th class="n">Effect)"
      R"(<th class="n">Alone, dB<th class="n">So )"
      R"(far, dB<th class="n">ms<th>Kernel<th>Input<th class="n">Range)";
  for (size_t i = 0; i < layers.size(); ++i) {
    const LayerComparison& layer = layers[i];
    html += fmt::format(
        R"(<tr id="layer{}"><td>{} <small>{}</small><td class="n">{:.1f}%)"
        R"(<td class="n">{:.1f}<td class="n">{:.1f})"
        R"(<td class="n">{:.3f}<td>{} {}<br><small>{}</small><td>{}<td class="n">{})"
        "\n",
        i, escaped(layer.name), escaped(layer.op_type), 100 * layer.effect, layer.alone_sqnr_db,
        layer.sqnr_db, layer.milliseconds, layer.provider, escaped(layer.kernel),
        escaped(layer.reason), histogram(layer),
        layer.quantized
            ? fmt::format("{:.4g} to {:.4g}", layer.quantized->low, layer.quantized->high)
            : "");
  }
  return html + "</table>";
}

/// `pixels` are RGB bytes, 1 x height x width x 3.
std::string picture(const Tensor& pixels, int shown_width) {
  constexpr int kQuality = 75;
  std::string url = "data:image/jpeg,";
  const auto append = [](void* text, void* bytes, int size) {
    for (const uint8_t byte : std::span(static_cast<const uint8_t*>(bytes), size)) {
      *static_cast<std::string*>(text) += fmt::format("%{:02X}", byte);
    }
  };
  stbi_write_jpg_to_func(append, &url, static_cast<int>(pixels.shape()[2]),
                         static_cast<int>(pixels.shape()[1]), 3, pixels.data(), kQuality);
  return fmt::format(R"(<img src="{}" alt="" width="{}">)", url, shown_width);
}

std::string thumbnail(const std::string& file, const ImageOptions& decoding) {
  constexpr int kSide = 128;
  return picture(preprocess(file, {.resize = {kSide, kSide},
                                   .crop = {kSide, kSide},
                                   .layout = ImageLayout::Nhwc,
                                   .decoding = decoding,
                                   .type = DataType::UInt8}),
                 kSide);
}

/// Resized and cropped as the model saw it, so that boxes and masks fall in place.
std::string model_view(const std::string& file, Preprocessing recipe) {
  recipe.layout = ImageLayout::Nhwc;
  recipe.channels = Preprocessing().channels;
  recipe.type = DataType::UInt8;
  recipe.batch = 1;
  const Tensor pixels = preprocess(file, recipe);
  const int64_t* sides = pixels.shape().end() - 3;
  return picture(pixels.reshaped({1, sides[0], sides[1], 3}), 256);
}

std::string draw_boxes(const std::vector<Box>& boxes, std::string_view style) {
  constexpr size_t kShown = 100;
  std::string svg;
  for (const Box& box : std::span(boxes).first(std::min(kShown, boxes.size()))) {
    svg += fmt::format(R"(<rect class="{}" x="{:.4f}" y="{:.4f}" width="{:.4f}" height="{:.4f}">)"
                       R"(<title>class {}, score {:.2f}</title></rect>)",
                       style, box.left, box.top, box.right - box.left, box.bottom - box.top,
                       box.label, box.score);
  }
  return svg;
}

/// Each run of pixels in a row is a rectangle. A large mask is sampled.
std::string draw_mask(const Tensor& mask, OutputKind kind) {
  constexpr int64_t kMostPixels = 256;
  const int64_t height = std::min(mask.shape()[0], kMostPixels);
  const int64_t width = std::min(mask.shape()[1], kMostPixels);
  const auto at = [&](int64_t y, int64_t x) {
    const int64_t row = y * mask.shape()[0] / height, column = x * mask.shape()[1] / width;
    return mask.values<uint8_t>()[row * mask.shape()[1] + column];
  };
  std::array<std::string, 4> runs;
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0, end = 0; x < width; x = end) {
      while (end < width && at(y, end) == at(y, x)) ++end;
      if (at(y, x) != 0) runs[at(y, x)] += fmt::format("M{} {}h{}v1H{}z", x, y, end - x, x);
    }
  }
  if (kind == OutputKind::Classes) std::swap(runs[1], runs[2]);
  return fmt::format(
      R"(<svg viewBox="0 0 {} {}" preserveAspectRatio="none"><path class="float" d="{}"/>)"
      R"(<path class="int8" d="{}"/><path class="both" d="{}"/></svg>)",
      width, height, runs[1], runs[2], runs[3]);
}

std::string worst_sample(const Report& report, OutputKind kind, const WorstSample& sample) {
  const std::filesystem::path file = report.data.samples.name(sample.index);
  const std::optional<Preprocessing>& recipe = report.data.recipe;
  std::string drawing;
  if (sample.mask.defined()) {
    drawing = draw_mask(sample.mask, kind);
  } else if (!sample.reference_boxes.empty() || !sample.quantized_boxes.empty()) {
    drawing = fmt::format(R"(<svg viewBox="0 0 1 1" preserveAspectRatio="none">{}{}</svg>)",
                          draw_boxes(sample.reference_boxes, "float"),
                          draw_boxes(sample.quantized_boxes, "int8"));
  }
  const std::string blank = R"(<div style="height: 256px; background: #f1f4f8"></div>)";
  std::string image;
  if (!drawing.empty()) {
    image = fmt::format(R"(<div class="drawn">{}{}</div>)",
                        recipe ? model_view(file, *recipe) : blank, drawing);
  } else if (recipe && kind != OutputKind::Classes) {  // A classifier's have a section below.
    image = thumbnail(file, recipe->decoding);
  }
  return fmt::format("<figure{}>{}<figcaption>{}<br><small>{}</small></figcaption></figure>\n",
                     drawing.empty() ? "" : R"( class="wide")", image,
                     figures_in_line(kind, sample.figures), escaped(file.filename().string()));
}

std::string tiles(const std::vector<std::pair<std::string, std::string>>& figures) {
  std::string html = R"(<div class="figures">)";
  for (const auto& [title, figure] : figures) {
    html += fmt::format("<div>{}<b>{}</b></div>", title, figure);
  }
  return html + "</div>";
}

std::string output_section(const Report& report, const OutputSummary& summary) {
  const OutputComparison& output = summary.output;
  std::string html = fmt::format("<h2>Output {}, judged as {}</h2>", escaped(summary.names),
                                 to_string(output.kind));
  if (!output.shortfall.empty()) {
    html += fmt::format(R"(<p class="missed">It misses the quality floor: {}.</p>)",
                        escaped(output.shortfall));
  }
  html += tiles(describe_figures(output.kind, output.figures));
  if (output.worst.empty()) return html;
  const char* legend =
      output.kind == OutputKind::Detections
          ? R"(, with the <b class="float">reference's</b> boxes and the )"
            R"(<b class="int8">quantized model's</b>)"
      : !output.worst[0].mask.defined() ? ""
      : output.kind == OutputKind::Classes
          ? R"(, with the <b class="int8">pixels whose class changed</b>)"
          : R"(, with the pixels of <b class="both">both masks</b>, of <b class="float">the )"
            R"(reference's alone</b> and of <b class="int8">the quantized model's alone</b>)";
  html += fmt::format(R"(<p>The worst samples{}:</p><div class="samples">)", legend);
  for (const WorstSample& sample : output.worst) html += worst_sample(report, output.kind, sample);
  return html + "</div>";
}

std::string changed_section(const Report& report) {
  constexpr size_t kShown = 48;
  const std::vector<ChangedSample>& changed = report.comparison.changed;
  const auto has_classes = [](const OutputComparison& output) {
    return output.kind == OutputKind::Classes;
  };
  if (changed.empty() && std::ranges::none_of(report.comparison.outputs, has_classes)) return {};
  const auto class_name = [&](int64_t index) {
    if (index < 0 || index >= std::ssize(report.labels)) return fmt::format("class {}", index);
    const std::string& names = report.labels[index].name;
    return escaped(names.substr(0, names.find(',')));
  };
  std::string html =
      fmt::format(R"(<h2>Top-1 changed on {} of {} samples</h2>{}<div class="samples">)",
                  changed.size(), report.comparison.samples,
                  changed.size() > kShown ? fmt::format("<p>The first {}:</p>", kShown) : "");
  for (const ChangedSample& sample : std::span(changed).first(std::min(kShown, changed.size()))) {
    const std::filesystem::path file = report.data.samples.name(sample.index);
    html += fmt::format(
        "<figure>{}<figcaption>{} &rarr; {}<br><small>{}</small></figcaption></figure>\n",
        report.data.recipe ? thumbnail(file, report.data.recipe->decoding) : "",
        class_name(sample.reference_class), class_name(sample.quantized_class),
        escaped(file.filename().string()));
  }
  return html + "</div>";
}

}  // namespace

std::string render_report(const Report& report) {
  const auto name = [](const std::filesystem::path& file) {
    return escaped(file.filename().string());
  };
  std::string figures = tiles(headlines(report.comparison));
  for (const OutputSummary& summary : summarize_outputs(report.comparison)) {
    figures += output_section(report, summary);
  }
  return fmt::format(
      R"(<!doctype html><html lang="en"><meta charset="utf-8"><title>{0}</title><style>{1}</style>)"
      R"(<h1>{0}</h1><p>Against {2}, on {3} samples.</p>{4}{5}{6}</html>)"
      "\n",
      name(report.quantized), kStyle, name(report.reference), report.comparison.samples, figures,
      layer_section(report.comparison.layers), changed_section(report));
}

}  // namespace octet::cli
