# Synthetic ECG-like signals and a ResNet: each year's effect of a treatment that the signal shows, and one that it hides.
name: waveform-years
replicates: 40
scenarios:
  - waveform: {pathway: [signal, bypass], year: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]}
estimators: [naive, regression, ppi, ppi-recalibrated]
