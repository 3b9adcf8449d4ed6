from gpumodel.custom import Cost, Layer, Tensor, Weight


class Swish(Layer):
    slope: float = 1.0  # a key of the layer file, with its default

    def weights(self, x: Tensor) -> dict[str, Weight]:
        return {"beta": Weight(x.channels, start=self.slope)}

    def forward(self, x: Tensor, beta: Tensor) -> Tensor:
        return x * (beta * x).logistic()


class PolyLoss(Cost):
    bonus: float = 1.0

    def forward(self, labels: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
        marks = labels.one_hot(probs)
        doubt = 1 - (marks * probs).sum()
        return self.bonus * doubt - (marks * probs.log()).sum(), doubt
