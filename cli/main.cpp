// The command line: every flag and its help. Only this file includes CLI11.

#include <fmt/core.h>
#include <octet/system.h>

#include <CLI/CLI.hpp>
#include <climits>
#include <cstring>

#include "commands.h"
#include "console.h"
#include "quantize_config.h"

namespace octet::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kUsage = 2;

/// A flag whose value is one of some names, in any letter case.
template <typename Value>
CLI::Option* add_choice(CLI::App& app, const std::string& flag, auto& target,
                        const std::vector<std::pair<const char*, Value>>& choices,
                        const std::string& help) {
  std::vector<std::string> names;
  for (const auto& choice : choices) names.push_back(choice.first);
  const std::function<void(const std::string&)> choose = [=, &target](const std::string& text) {
    const auto name = std::find(names.begin(), names.end(), CLI::detail::to_lower(text));
    if (name == names.end()) {
      throw UsageError(fmt::format("{} takes {}, not '{}'", flag, join(names, ", "), text));
    }
    target = choices[name - names.begin()].second;
  };
  return app.add_option_function(flag, choose, help + ": " + join(names, ", "))->type_name("NAME");
}

/// --NAME and --no-NAME. CLI11 2.1 would take an optional for a counter, and set it at once.
CLI::Option* add_switch(CLI::App& app, const std::string& name, std::optional<bool>& target,
                        const std::string& help) {
  return app.add_flag_function(
      fmt::format("--{0},!--no-{0}", name), [&target](int64_t sum) { target = sum > 0; }, help);
}

CLI::Option* add_value(CLI::App& app, const std::string& flag, auto& target,
                       const std::string& placeholder, const std::string& help) {
  return app.add_option(flag, target, help)->type_name(placeholder);
}

CLI::Option* add_count(CLI::App& app, const std::string& flag, int& target, int least, int most,
                       const std::string& help) {
  return add_value(app, flag, target, "N", help)->check(CLI::Range(least, most).description(""));
}

void add_model(CLI::App& app, std::string& model) {
  add_value(app, "MODEL", model, "FILE", "An ONNX model")->required();
}

void add_shapes(CLI::App& app, std::vector<std::string>& shapes) {
  add_value(app, "--shape", shapes, "NAME=DIMS", "An input's shape, such as input=1x3x224x224");
}

void add_preprocessing(CLI::App& app, PreprocessingOptions& options) {
  const std::vector<CLI::Option*> flags = {
      add_value(app, "--preprocessing", options.config, "FILE",
                "A Hugging Face preprocessor_config.json, timm's config.json or an octet recipe"),
      add_value(app, "--resize", options.resize, "SIZE",
                "The short side (256), HEIGHTxWIDTH, or none"),
      add_choice<ResizeMode>(app, "--resize-mode", options.resize_mode,
                             {{"cover", ResizeMode::Cover},
                              {"fit", ResizeMode::Fit},
                              {"stretch", ResizeMode::Stretch},
                              {"bounded", ResizeMode::Bounded},
                              {"none", ResizeMode::None}},
                             "How the image meets that size"),
      add_choice<ResizeFilter>(app, "--filter", options.filter,
                               {{"bilinear", ResizeFilter::Bilinear},
                                {"bicubic", ResizeFilter::Bicubic},
                                {"lanczos", ResizeFilter::Lanczos},
                                {"nearest", ResizeFilter::Nearest},
                                {"opencv", ResizeFilter::OpenCv}},
                               "The resampling filter"),
      add_value(app, "--crop", options.crop, "SIZE",
                "The centre crop (the input's size, or 224), or none"),
      add_value(app, "--multiple", options.multiple, "N",
                "No crop; round each side to a multiple of N"),
      add_value(app, "--pad-multiple", options.pad_multiple, "N",
                "No crop; pad each side to a multiple of N"),
      add_value(app, "--fill", options.fill, "R,G,B", "The colour of any padding (0)"),
      add_value(app, "--divisor", options.divisor, "X", "What pixels are first divided by (255)"),
      add_value(app, "--mean", options.mean, "A,B,C", "Then subtracted (0.485,0.456,0.406)"),
      add_value(app, "--std", options.std, "A,B,C", "Then divided by (0.229,0.224,0.225)"),
      add_choice<ImageChannels>(
          app, "--channels", options.channels,
          {{"rgb", ImageChannels::Rgb}, {"bgr", ImageChannels::Bgr}, {"gray", ImageChannels::Gray}},
          "The input's channels"),
      add_choice<ImageLayout>(app, "--layout", options.layout,
                              {{"nchw", ImageLayout::Nchw}, {"nhwc", ImageLayout::Nhwc}},
                              "The input's layout, if its shape does not tell"),
      add_switch(app, "exif", options.exif, "Apply EXIF orientation (on)"),
      add_value(app, "--max-pixels", options.max_pixels, "N", "Refuse larger images (268435456)"),
  };
  for (CLI::Option* flag : flags)
    flag->group("Preprocessing (over any recipe stored in the model)");
}

void add_flags(CLI::App& app, ClassifyCommand& command) {
  add_model(app, command.model);
  add_value(app, "IMAGE", command.images, "PATH", "Image files, or folders of them")->required();
  add_value(app, "--labels", command.labels, "FILE", "Class names, one a line or as JSON");
  add_count(app, "--top", command.top, 1, INT_MAX, "How many classes to show (5)");
  add_preprocessing(app, command.preprocessing);
}

void add_flags(CLI::App& app, EvalCommand& command) {
  add_model(app, command.model);
  add_value(app, "--data", command.data, "DIR", "A folder for each class, named by wnid or name")
      ->required();
  add_value(app, "--labels", command.labels, "FILE", "Class names, one a line or as JSON")
      ->required();
  add_preprocessing(app, command.preprocessing);
}

void add_flags(CLI::App& app, PreprocessCommand& command) {
  add_model(app, command.model);
  add_value(app, "IMAGE", command.image, "FILE", "An image")->required();
  add_value(app, "-o,--output", command.output, "F.npy", "Where the tensor goes")->required();
  add_preprocessing(app, command.preprocessing);
}

void add_flags(CLI::App& app, RunCommand& command) {
  add_model(app, command.model);
  add_value(app, "--input", command.inputs, "NAME=F.npy", "An input's tensor");
  add_value(app, "--output-dir", command.output_dir, "DIR", "Where output_0.npy and the rest go")
      ->required();
  app.add_flag("--reference", command.reference, "Run each node as written, on reference kernels");
}

void add_flags(CLI::App& app, BenchCommand& command) {
  add_model(app, command.model);
  add_shapes(app, command.shapes);
  app.get_option("--shape")->description("An input's shape, in which sizes may vary: ids=1x5..256");
  add_value(app, "--input", command.inputs, "NAME=F.npy",
            "An input's tensor, in place of made-up values");
  add_count(app, "--runs", command.runs, 1, INT_MAX, "Timed runs (enough for a second)");
  app.add_flag("--profile", command.profile, "Show each step's time and GMAC/s");
  add_value(app, "--trace", command.trace, "FILE", "Write the profile in Chrome's trace format");
}

void add_flags(CLI::App& app, InspectCommand& command) {
  add_model(app, command.model);
  add_shapes(app, command.shapes);
}

/// `flag` picks a node by name, and the same with "-regex" or "-op" by pattern or type.
void add_selectors(CLI::App& app, const std::string& flag, std::vector<NodeSelector>& selectors,
                   const std::string& help) {
  const auto add = [&](const std::string& suffix, const char* placeholder, const std::string& text,
                       NodeSelector (*parse)(const std::string&)) {
    const std::function<void(const std::vector<std::string>&)> append =
        [&selectors, parse](const std::vector<std::string>& arguments) {
          for (const std::string& argument : arguments) selectors.push_back(parse(argument));
        };
    app.add_option_function(flag + suffix, append, text)->type_name(placeholder);
  };
  add("", "NAME", help, [](const std::string& name) { return NodeSelector{.name = name}; });
  add("-regex", "PATTERN", "The same for names that contain a match",
      [](const std::string& pattern) { return NodeSelector{.pattern = pattern}; });
  add("-op", "TYPE", "The same by type, as in Add or Conv:output_channels=1280",
      parse_operator_rule);
}

void add_calibration(CLI::App& app, std::string& folder, std::vector<std::string>& statistics) {
  add_value(app, "--calibration", folder, "DIR", "Typical inputs: images, .npy or .npz files");
  add_value(app, "--statistics", statistics, "FILE",
            "What `octet calibrate` saved; several are merged");
}

void add_output_kinds(CLI::App& app, OutputKinds& kinds) {
  const std::function<void(const std::vector<std::string>&)> add =
      [&kinds](const std::vector<std::string>& rules) {
        for (const std::string& rule : rules) add_output_kind(rule, kinds);
      };
  app.add_option_function("--output-kind", add,
                          "How to judge outputs: classes, decisions, embeddings, detections, "
                          "tokens or signal (inferred)")
      ->type_name("[NAME=]KIND");
}

void add_flags(CLI::App& app, QuantizeCommand& command) {
  QuantizeOptions& options = command.options;
  add_value(app, "MODEL", command.model, "FILE", "A float ONNX model");
  add_value(app, "-o,--output", command.output, "FILE", "Where the int8 model goes");
  add_calibration(app, command.calibration, command.statistics);
  app.add_flag("--dynamic", command.dynamic, "Find the ranges in each run; needs no data");
  add_value(app, "--weights", command.weight_bits, "BITS",
            "Store only the weights, in blocks of 4 or 8 bits; data is optional");
  add_value(app, "--block-size", command.block_size, "N", "Weights in such a block (32)");
  add_value(app, "--config", command.config, "FILE", "Quantize the several models listed there");
  add_choice(app, "--format", options.format, format_names(), "The file's form (qdq)");
  add_choice(app, "--method", options.method, method_names(), "How ranges are chosen (auto)");
  add_value(app, "--percentile", options.percentile, "X", "What that method keeps (99.999)");
  add_switch(app, "equalize", options.equalize, "Even out the channels' ranges");
  add_switch(app, "error-feedback", options.error_feedback,
             "Round weights so that their errors cancel");
  add_switch(app, "correct-bias", options.correct_bias,
             "Restore each channel's mean, layer by layer");
  app.add_flag("--all-int8", options.all_int8, "Spend no speed on reaching the quality floor");
  add_value(app, "--profile", options.profile, "NAME",
            "The target: cpu, onnxruntime, tensorrt or a JSON file (cpu)");
  add_selectors(app, "--ignore", options.ignore, "A node to leave in float");
  const std::function<void(const int&)> ignore_first = [&options](int count) {
    options.ignore.push_back({.first_convolutions = static_cast<size_t>(count)});
  };
  app.add_option_function("--ignore-first-convs", ignore_first, "The same after each input")
      ->type_name("N")
      ->check(CLI::Range(1, INT_MAX).description(""));
  add_value(app, "--max-kl", options.budget.max_kl, "X",
            "Keep layers in float until KL is this low");
  add_value(app, "--min-agreement", options.budget.min_agreement, "X",
            "Or agreement this high, 0 to 1");
  add_value(app, "--max-drop", options.budget.max_drop, "X",
            "Or top-1 this near, 0 to 1; see --labels");
  add_value(app, "--min-cosine", options.budget.min_cosine, "X", "Or embeddings this close");
  add_value(app, "--min-iou", options.budget.min_iou, "X", "Or masks and boxes, 0 to 1");
  add_value(app, "--min-sqnr", options.budget.min_sqnr, "DB", "Or every output");
  add_output_kinds(app, options.output_kinds);
  add_value(app, "--validation", command.validation, "DIR", "Other samples to measure those on");
  add_value(app, "--labels", command.labels, "FILE",
            "Class names, if the samples are in class folders");
  add_preprocessing(app, command.preprocessing);
}

void add_flags(CLI::App& app, CalibrateCommand& command) {
  add_model(app, command.model);
  add_value(app, "-o,--output", command.output, "FILE", "Where the statistics go")->required();
  add_calibration(app, command.calibration, command.statistics);
  add_preprocessing(app, command.preprocessing);
}

void add_flags(CLI::App& app, UnquantizeCommand& command) {
  add_model(app, command.model);
  add_value(app, "-o,--output", command.output, "FILE", "Where the new model goes")->required();
  add_selectors(app, "--node", command.nodes, "A node to return to float");
}

void add_flags(CLI::App& app, CompareCommand& command) {
  add_value(app, "FP32", command.reference, "FILE", "The float model")->required();
  add_value(app, "INT8", command.quantized, "FILE", "The quantized model")->required();
  add_value(app, "--data", command.data, "DIR", "Images, .npy or .npz files")->required();
  add_value(app, "--report", command.report, "F.html", "Write a page with every layer's figures");
  add_value(app, "--labels", command.labels, "FILE", "Class names, for the report");
  add_count(app, "--layer-samples", command.layer_samples, 0, INT_MAX,
            "Samples to compare layer by layer (8)");
  add_output_kinds(app, command.output_kinds);
  add_preprocessing(app, command.preprocessing);
}

void add_common_flags(CLI::App& app, CommonOptions& common) {
  add_count(app, "--threads", common.threads, 0, 1024, "Threads to use (every available CPU)");
  const std::function<void(const std::string&)> choose_isa = [&common](const std::string& name) {
    try {
      common.isa = parse_isa(name);
    } catch (const Error& error) {
      throw UsageError(fmt::format("--isa: {}", error.what()));
    }
  };
  app.add_option_function("--isa", choose_isa,
                          "portable, avx2, avxvnni, avx512, avx512vnni, amx, neon, neondot or "
                          "neoni8mm (the CPU's best)")
      ->type_name("NAME");
  app.add_flag("--json", common.json, "Print the result as JSON");
}

void add_limits(CLI::App& app, Limits& limits) {
  const std::vector<CLI::Option*> flags = {
      add_value(app, "--max-memory", limits.max_memory, "SIZE",
                "For weights and values, such as 512MiB")
          ->transform(CLI::AsSizeValue(true).description("")),
      add_count(app, "--max-nesting", limits.max_nesting, 0, INT_MAX,
                fmt::format("Subgraphs inside one another ({})", limits.max_nesting)),
      add_value(app, "--max-loop-iterations", limits.max_loop_iterations, "N",
                fmt::format("In one run ({})", limits.max_loop_iterations))
          ->check(CLI::Range(int64_t{0}, INT64_MAX).description("")),
  };
  for (CLI::Option* flag : flags) flag->group("Limits");
}

template <typename Command>
void add_command(CLI::App& program, const std::string& name, const std::string& summary,
                 const std::string& example) {
  const auto options = std::make_shared<std::pair<Command, CommonOptions>>();
  CLI::App& app = *program.add_subcommand(name, summary)->group("Commands");
  app.footer(fmt::format("Example:\n  octet {} {}", name, example));
  add_flags(app, options->first);
  add_common_flags(app, options->second);
  if constexpr (std::is_same_v<Command, RunCommand> || std::is_same_v<Command, BenchCommand> ||
                std::is_same_v<Command, InspectCommand>) {
    app.add_flag("--skip-padding", options->second.skip_padding,
                 "Compute only the tokens that an encoder's mask keeps");
  }
  add_limits(app, options->second.limits);
  app.callback([options] { execute(options->first, options->second); });
}

void add_commands(CLI::App& program) {
  add_command<ClassifyCommand>(program, "classify", "Show the likeliest classes of images",
                               "model.onnx cat.jpg --labels labels.txt --top 3");
  add_command<QuantizeCommand>(program, "quantize", "Write the int8 form of a model",
                               "model.onnx --calibration photos/ -o model.int8.onnx");
  add_command<CompareCommand>(program, "compare", "Measure a quantized model against its source",
                              "model.onnx model.int8.onnx --data photos/ --report report.html");
  add_command<CalibrateCommand>(program, "calibrate", "Save statistics to quantize from later",
                                "model.onnx --calibration photos/ -o statistics.json");
  add_command<UnquantizeCommand>(program, "unquantize", "Return nodes of a QDQ model to float",
                                 "model.int8.onnx --node conv1 -o model.mixed.onnx");
  add_command<EvalCommand>(program, "eval", "Measure accuracy on folders of labelled images",
                           "model.onnx --data validation/ --labels labels.txt");
  add_command<PreprocessCommand>(program, "preprocess", "Write an image as a model's input tensor",
                                 "model.onnx cat.jpg -o cat.npy");
  add_command<RunCommand>(program, "run", "Run a model on .npy files",
                          "model.onnx --input input=x.npy --output-dir out/");
  add_command<BenchCommand>(program, "bench", "Measure latency",
                            "model.onnx --shape input=1x3x224x224 --threads 1 --profile");
  add_command<InspectCommand>(program, "inspect", "Show inputs, outputs and each step's kernel",
                              "model.int8.onnx");
}

int report(int status, std::string_view message) {
  std::fflush(stdout);
  std::fputs(fmt::format("octet: {}\n", printable(message)).c_str(), stderr);
  return status;
}

int report_usage(const CLI::App& program, std::string_view message) {
  const auto chosen = program.get_subcommands();
  return report(kUsage, fmt::format("{}\nSee 'octet {}--help'.", message,
                                    chosen.empty() ? "" : chosen.front()->get_name() + " "));
}

int run_program(int argc, char** argv) {
  CLI::App program("Runs ONNX models on the CPU, and quantizes them to int8.", "octet");
  program.set_version_flag("--version", fmt::format("octet {}", version()));
  program.require_subcommand(0, 1);
  program.footer(
      "Example:\n  octet quantize model.onnx --calibration photos/ -o model.int8.onnx\n"
      "  octet classify model.int8.onnx cat.jpg\n\nEach command has its own --help.");
  add_commands(program);
  try {
    program.parse(argc, argv);
    if (program.get_subcommands().empty()) {
      std::fputs(program.help().c_str(), stderr);
      return kUsage;
    }
  } catch (const CLI::Success& request) {
    return program.exit(request);
  } catch (const CLI::ParseError& error) {
    return report_usage(program, error.what());
  } catch (const UsageError& error) {
    return report_usage(program, error.what());
  } catch (const std::bad_alloc&) {
    return report(kFailure, "out of memory");
  } catch (const std::exception& error) {
    return report(kFailure, error.what());
  }
  if (std::fflush(stdout) != 0) {
    return report(kFailure, fmt::format("cannot write the result: {}", std::strerror(errno)));
  }
  return 0;
}

}  // namespace
}  // namespace octet::cli

int main(int argc, char** argv) { return octet::cli::run_program(argc, argv); }
