# Turns for the `script` provider, which stands in for a model. The code really runs, and {{ output }} is what it printed.
- say: I will check each structure against its formula, then compute the descriptors.
  python: |
    import pandas as pd
    from rdkit import Chem
    from rdkit.Chem import QED, Crippen, Descriptors, rdMolDescriptors

    drugs = {
        "warfarin": ("C19H16O4", "CC(=O)CC(c1ccccc1)c1c(O)c2ccccc2oc1=O"),
        "imatinib": ("C29H31N7O", "Cc1ccc(NC(=O)c2ccc(CN3CCN(C)CC3)cc2)cc1Nc1nccc(-c2cccnc2)n1"),
        "sotorasib": ("C30H30F2N6O3", "C=CC(=O)N1CCN(c2nc(=O)n(-c3c(C)ccnc3C(C)C)c3nc(-c4c(O)cccc4F)c(F)cc23)[C@@H](C)C1"),
    }

    def describe(name, formula, smiles):
        mol = Chem.MolFromSmiles(smiles)
        assert rdMolDescriptors.CalcMolFormula(mol) == formula, name
        return name, round(Crippen.MolLogP(mol), 2), round(Descriptors.MolWt(mol), 2), round(QED.qed(mol), 3)

    table = pd.DataFrame([describe(name, *drug) for name, drug in drugs.items()], columns=["name", "logp", "mw", "qed"])
    table.to_csv("agent_outputs/descriptors.csv", index=False)
    table
- say: The formulas match. Now a plot.
  python: |
    import matplotlib.pyplot as plt

    labels = {"logp": "Crippen logP", "mw": "Molecular weight (g/mol)", "qed": "QED"}
    figure, panels = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
    for panel, (column, label) in zip(panels, labels.items()):
        panel.bar_label(panel.bar(table["name"], table[column], color="#2a7f9e"))
        panel.set(ylabel=label, ymargin=0.12)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig("agent_outputs/descriptors.png", dpi=150)
    plt.close(figure)

    print("| Drug | logP | MW (g/mol) | QED |\n|---|--:|--:|--:|")
    for row in table.itertuples():
        print(f"| {row.name} | {row.logp:.2f} | {row.mw:.2f} | {row.qed:.3f} |")
    print(f"\nBy QED, **{table.loc[table.qed.idxmax(), 'name']}** is the most drug-like of the three.")
- say: >
    {{ output }}

    The structures were not looked up: each SMILES was checked against its molecular formula. logP is RDKit's Crippen
    estimate, not a measurement. The table is in `agent_outputs/descriptors.csv` and the plot in
    `agent_outputs/descriptors.png`.
