// The paper's Equation 1. Each patient's unobserved RRF is integrated out, so the sampler has only
// nine parameters for any number of patients. The priors are Nephron's own. Units are mL/min.
data {
  int<lower=1> N;
  // Urea clearance, creatinine clearance, and up to three measurements of GFR.
  matrix[N, 5] y;
  matrix<lower=0, upper=1>[N, 5] observed;
}
parameters {
  real alpha_u;
  real alpha_c;
  real beta_u;
  real beta_c;
  real<lower=0> sigma_u;
  real<lower=0> sigma_c;
  real<lower=0> sigma_rrf;
  real mean_rrf;
  real<lower=0> sd_rrf;
}
model {
  vector[5] slope = [beta_u, beta_c, 1, 1, 1]';
  vector[5] sigma = [sigma_u, sigma_c, sigma_rrf, sigma_rrf, sigma_rrf]';
  row_vector[5] expected = [alpha_u, alpha_c, 0, 0, 0] + mean_rrf * slope';
  matrix[N, 5] residual = observed .* (y - rep_matrix(expected, N));
  // A patient's covariance is diagonal plus rank one, which inverts in closed form.
  vector[N] shared = 1 + square(sd_rrf) * (observed * square(slope ./ sigma));
  vector[N] pull = sd_rrf * (residual * (slope ./ square(sigma)));
  target += -sum(observed * log(sigma))
            - 0.5 * sum(square(residual) * inv_square(sigma) - square(pull) ./ shared + log(shared));

  [alpha_u, alpha_c] ~ normal(0, 5);
  [beta_u, beta_c] ~ normal(1, 2);
  [sigma_u, sigma_c, sigma_rrf] ~ gamma(2, 1);
  [mean_rrf, sd_rrf] ~ normal(0, 10);
}
