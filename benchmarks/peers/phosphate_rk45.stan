// The paper's method: the equations are solved by RK45, at Stan's default tolerances.
// It takes the data of the plugin's program, for independent sessions without rebound samples.
functions {
  vector single_pass(real t, vector x, real cs, real ks, real kb, real vb, real cd) {
    return (ks * (cs - x) - kb * (x - cd)) / vb;
  }
  vector multiple_pass(real t, vector x, real cs, real ks, real kb, real vb, real vd) {
    real flow = kb * (x[1] - x[2]);
    return [(ks * (cs - x[1]) - flow) / vb, flow / vd]';
  }
}
data {
  int<lower=1> sessions;
  vector[sessions] first, vb, vd, cd;
  int<lower=1> samples;
  array[samples] int session, site;
  vector[samples] time, level;
  real cs_sd, ks_mean, ks_sd, kb_mean, kb_sd, noise_shape, noise_scale;
}
transformed data {
  // Each session's distinct times, so that it is solved once, and each sample's place among them.
  array[sessions] int count = zeros_int_array(sessions);
  array[sessions, samples] real times;
  array[samples] int place;
  for (i in 1 : samples) {
    int s = session[i];
    if (count[s] == 0 || time[i] > times[s, count[s]]) {
      count[s] += 1;
      times[s, count[s]] = time[i];
    }
    place[i] = count[s];
  }
}
parameters {
  real<lower=0> cs, ks, kb, noise;
  vector<lower=0>[sessions] starts;
}
model {
  real sigma = sqrt(noise);
  vector[samples] expected;
  for (s in 1 : sessions) {
    array[count[s]] vector[vd[s] == 0 ? 1 : 2] x;
    if (vd[s] == 0) {
      x = ode_rk45(single_pass, [starts[s]]', 0, times[s, 1 : count[s]], cs, ks, kb, vb[s], cd[s]);
    } else {
      x = ode_rk45(multiple_pass, [starts[s], 0]', 0, times[s, 1 : count[s]], cs, ks, kb, vb[s],
                   vd[s]);
    }
    for (i in 1 : samples) {
      if (session[i] == s) {
        expected[i] = x[place[i], site[i]];
      }
    }
  }
  cs ~ normal(mean(first), cs_sd);
  ks ~ normal(ks_mean, ks_sd);
  kb ~ normal(kb_mean, kb_sd);
  noise ~ inv_gamma(noise_shape, noise_scale);
  starts ~ normal(first, sigma);
  level ~ normal(expected, sigma);
  target += -normal_lcdf(first | 0, sigma) - normal_lcdf(expected | 0, sigma);
}
