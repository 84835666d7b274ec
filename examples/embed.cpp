// Runs a model on memory that the application owns.
//
//     embed model.onnx

#include <octet/octet.h>

#include <algorithm>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: embed MODEL\n";
    return 2;
  }
  const octet::Session session(argv[1]);

  // Take the model's own input shape, with 1 for each dynamic dimension.
  const octet::TensorSpec& input = session.inputs().at(0);
  octet::Shape shape = input.shape.value();
  std::replace(shape.begin(), shape.end(), -1, 1);
  const std::vector<float> data(shape.elements(), 0.5f);

  // A view copies nothing. Passing `results` to a later run reuses its memory too.
  std::vector<octet::Tensor> results;
  session.run({{input.name, octet::Tensor::view(data.data(), shape)}}, results);

  for (size_t i = 0; i < results.size(); ++i) {
    std::cout << session.outputs()[i].name << ": " << to_string(results[i].shape()) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
