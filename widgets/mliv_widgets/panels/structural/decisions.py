"""From learned demand to a price, and from learned take-up to an incentive."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

import mliv_nb as ml
from mliv_nb.results.plots import BLUE, GREY, ORANGE, PALETTE
from mliv_nb.simulate.structural import DEFAULT_RISK, RATES, repaid
from mliv_widgets.controls import Slider, steps
from mliv_widgets.jobs import Report
from mliv_widgets.panel import Panel

_RATES = np.array(steps(*RATES, 0.5))
_PAYMENTS = np.array([0, 0.1, 0.5, 1, 1.5, 2, 2.5])


class RatePanel(Panel):
    """One borrower's profit curve, beside everyone's best rates."""

    question = "What rate should this borrower be offered?"
    controls = {
        "rank": Slider("Borrower, by best rate (%)", steps(0, 100, 2), 90),
        "variety": Slider("How borrowers differ", steps(0, 1.5, 0.25), 1.0, slow=True),
    }
    waits = True

    def prepare(self, report: Report, variety: float) -> Any:
        from mliv_nb.structural import Pricing

        sample = ml.simulate.lender(3000, variety)
        pricing = Pricing(*RATES, default=DEFAULT_RISK)
        fit = ml.deep(sample.formula, sample.data, **sample.options, target=pricing, progress=report)
        best = fit.values()["best_price"].to_numpy()
        profit = fit.target("mean", at=_RATES).values().to_numpy() * _RATES * repaid(_RATES)
        return np.sort(best), profit[best.argsort()], fit.diagnostics["best single price"], fit.to_frame()

    def draw(self, axes: list[Axes], state: Any, rank: float) -> str:
        (curve, spread), (best, profit, single, estimates) = axes, state
        row, gain = round(rank / 100 * (len(best) - 1)), estimates.loc["gain"]
        curve.plot(_RATES, profit[row], color=ORANGE, label="This borrower")
        curve.plot(_RATES, profit.mean(axis=0), color=BLUE, label="Mean of all")
        curve.set(xlabel="Rate (%)", ylabel="Expected profit", ylim=(0, 1.2 * profit.max()))
        curve.legend(loc="upper right", frameon=False, fontsize="small")
        spread.stairs(*np.histogram(best, _RATES), fill=True, color=GREY, alpha=0.5)
        spread.set(xlabel="Best rate (%)", ylabel="Borrowers")
        for ax in axes:
            ax.axvline(best[row], color=ORANGE, linestyle="--", linewidth=1)
            ax.axvline(single, color=BLUE, linestyle="--", linewidth=1)
        return (
            f"This simulated borrower's best rate is {best[row]:.1f}%, and the best single rate is "
            f"{single:.1f}%. Personal rates add {gain['estimate']:z.3f} to the mean profit "
            f"(95% interval {gain['low']:z.3f} to {gain['high']:z.3f})."
        )


class IncentivePanel(Panel):
    """Take-up at each payment in Thornton's experiment, and what each payment is worth to the payer."""

    question = "How much should we pay, and should that depend on distance?"
    controls = {"value": Slider("Value of a result ($)", steps(3, 20, 1), 10)}
    waits = True

    def prepare(self, report: Report) -> Any:
        fit = ml.deep(
            "got ~ any + tinc",
            ml.datasets.load("thornton_hiv"),
            "age + distvct",
            model="logit",
            target="mean",
            at=[{"any": float(payment > 0), "tinc": payment} for payment in _PAYMENTS],
            by="distvct",
            randomized=True,
            cluster="villnum",
            progress=report,
        )
        return fit.params.to_numpy().reshape(4, len(_PAYMENTS))[[0, -1]]

    def draw(self, axes: list[Axes], state: np.ndarray, value: float) -> str:
        (take_up, worth), best = axes, []
        for name, shares, colour in zip(
            ["Nearest quarter", "Farthest quarter"], state, PALETTE, strict=False
        ):
            net = (value - _PAYMENTS) * shares
            best.append(_PAYMENTS[net.argmax()])
            take_up.plot(_PAYMENTS, shares, "o-", color=colour, ms=3, label=name)
            worth.plot(_PAYMENTS, net, color=colour)
            worth.plot(best[-1], net.max(), "o", color=colour)
        take_up.set(xlabel="Payment (dollars)", ylabel="Share who collect their result", ylim=(0, 1))
        take_up.legend(loc="lower right", frameon=False, fontsize="small")
        worth.set(xlabel="Payment (dollars)", ylabel="Net value a person (dollars)", ylim=(0, value))
        return (
            f"If a collected result is worth {value:g} dollars, the best of these payments is {best[0]:g} for the "
            f"quarter who live nearest the centre and {best[1]:g} for the farthest."
        )
