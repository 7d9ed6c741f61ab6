import tomllib

import pandas as pd
from sklearn.metrics import roc_auc_score

from secureboost.party.config import Grant
from tests.manual import run_page


def test_the_page_leads_to_a_model_under_the_default_policy(tmp_path):
    run_page("docs/two-companies.md", tmp_path)
    grant = tomllib.loads((tmp_path / "telco" / "party.toml").read_text())["datasets"]["customers"]["shared"]
    assert Grant(**grant["bank"]) == Grant.new(grant["bank"]["columns"])
    test = pd.read_csv(tmp_path / "data" / "bank_test.csv")
    scored = test.merge(pd.read_csv(tmp_path / "predictions.csv").dropna(), on="customer")
    auc, page = roc_auc_score(scored["default"], scored["prediction"]), (tmp_path / "report.html").read_text()
    assert auc > 0.68
    assert f"together: AUC {auc:.3f}" in page and "bank alone: AUC" in page
    assert "telco.f1" in page and "late_bills" not in page
