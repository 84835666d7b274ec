// Prints the likeliest class of a photograph.
//
//     top1 model.onnx labels.txt cat.jpg

#include <octet/octet.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: top1 MODEL LABELS IMAGE\n";
    return 2;
  }
  const octet::Session session(argv[1]);
  const std::vector<octet::Label> labels = octet::load_labels(argv[2]);

  const octet::Tensor image = octet::preprocess(argv[3], octet::preprocessing_for(session));
  const std::vector<octet::Tensor> outputs = session.run({{session.inputs()[0].name, image}});

  const octet::Prediction best = octet::top_classes(outputs[0], 1)[0];
  std::cout << labels.at(best.index).name << ": " << best.probability << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
