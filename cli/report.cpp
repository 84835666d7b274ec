// The page that `compare --report` writes.

#include <fmt/core.h>

#include <algorithm>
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
      R"(range of its quantizer.</p><table><tr><th>Layer<th class="n">Alone, dB<th class="n">So )"
      R"(far, dB<th class="n">ms<th>Kernel<th>Input<th class="n">Range)";
  for (size_t i = 0; i < layers.size(); ++i) {
    const LayerComparison& layer = layers[i];
    html += fmt::format(
        R"(<tr id="layer{}"><td>{} <small>{}</small><td class="n">{:.1f}<td class="n">{:.1f})"
        R"(<td class="n">{:.3f}<td>{} {}<br><small>{}</small><td>{}<td class="n">{})"
        "\n",
        i, escaped(layer.name), escaped(layer.op_type), layer.alone_sqnr_db, layer.sqnr_db,
        layer.milliseconds, layer.provider, escaped(layer.kernel), escaped(layer.reason),
        histogram(layer),
        layer.quantized
            ? fmt::format("{:.4g} to {:.4g}", layer.quantized->low, layer.quantized->high)
            : "");
  }
  return html + "</table>";
}

std::string thumbnail(const std::string& file, const ImageOptions& decoding) {
  constexpr int kSide = 128;
  constexpr int kQuality = 75;
  const Tensor pixels = preprocess(file, {.resize = {kSide, kSide},
                                          .crop = {kSide, kSide},
                                          .layout = ImageLayout::Nhwc,
                                          .decoding = decoding,
                                          .type = DataType::UInt8});
  std::string url = "data:image/jpeg,";
  const auto append = [](void* text, void* bytes, int size) {
    for (const uint8_t byte : std::span(static_cast<const uint8_t*>(bytes), size)) {
      *static_cast<std::string*>(text) += fmt::format("%{:02X}", byte);
    }
  };
  stbi_write_jpg_to_func(append, &url, kSide, kSide, 3, pixels.data(), kQuality);
  return fmt::format(R"(<img src="{}" alt="" width="{}">)", url, kSide);
}

std::string changed_section(const Report& report) {
  constexpr size_t kShown = 48;
  const std::vector<ChangedSample>& changed = report.comparison.changed;
  const auto class_name = [&](int64_t index) {
    if (index >= std::ssize(report.labels)) return fmt::format("class {}", index);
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
  std::string figures;
  for (const auto& [title, figure] : headlines(report.comparison)) {
    figures += fmt::format("<div>{}<b>{}</b></div>", title, figure);
  }
  return fmt::format(
      R"(<!doctype html><html lang="en"><meta charset="utf-8"><title>{0}</title><style>{1}</style>)"
      R"(<h1>{0}</h1><p>Against {2}, on {3} samples.</p><div class="figures">{4}</div>{5}{6}</html>)"
      "\n",
      name(report.quantized), kStyle, name(report.reference), report.comparison.samples, figures,
      layer_section(report.comparison.layers), changed_section(report));
}

}  // namespace octet::cli
