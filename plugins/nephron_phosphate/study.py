"""Prints the checks on simulated patients: python -m nephron_phosphate.study"""

from collections.abc import Mapping

from nephron_phosphate.research.experiments import ASSAY_SD, coverage, widths


def _line(title: str, shares: Mapping[str, float]) -> str:
    return f"{title:28}" + "  ".join(f"{name} {share:5.1%}" for name, share in shares.items())


if __name__ == "__main__":
    print(_line("coverage, 2,000 patients", coverage(2000)))
    # The paper's three sessions were the means of 25 patients, which are five times less noisy.
    for sigma in (ASSAY_SD, ASSAY_SD / 5):
        print(f"relative posterior SD at a noise of {sigma:g} mmol/L, mean of 200 patients:")
        for title, shares in widths(200, sigma).items():
            print(_line(title, shares))
