// Quantizes a model on one folder of images, and measures it against the original on another.
//
//     fp32_vs_int8 model.onnx calibration/ validation/ model.int8.onnx

#include <octet/octet.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 5) {
    std::cerr << "usage: fp32_vs_int8 MODEL CALIBRATION_DIR VALIDATION_DIR OUTPUT\n";
    return 2;
  }
  const std::filesystem::path fp32 = argv[1];
  const std::filesystem::path int8 = argv[4];

  const octet::Session session(fp32);
  const octet::Preprocessing recipe = octet::preprocessing_for(session);
  const auto images_in = [&](const char* folder) {
    return octet::image_samples(octet::find_images(folder), session.inputs()[0].name, recipe);
  };

  octet::QuantizeOptions options;
  options.metadata[octet::kPreprocessingKey] = octet::to_json(recipe);
  octet::quantize(fp32, images_in(argv[2]), int8, options);

  const octet::Comparison result = octet::compare(fp32, int8, images_in(argv[3]));
  std::cout << "top-1 agreement: " << result.top1_agreement << '\n'
            << "signal to noise: " << result.sqnr_db << " dB\n"
            << "speed-up: " << result.speedup() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
